"""Tables, wrapped text, and the generated sections of a page."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_SECTION = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewrite(checkout: Path, sections: Mapping[str, str]) -> None:
    """Fills these sections wherever the README or a page of the manual has them."""

    def fill(at: re.Match[str]) -> str:
        return f"{at[1]}\n{sections[at[2]]}\n\n{at[3]}" if at[2] in sections else at[0]

    for page in (checkout / "README.md", *checkout.glob("docs/*.md")):
        page.write_text(_SECTION.sub(fill, page.read_text()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns align left, and the rest right."""
    head, *body = ("| " + " | ".join(cells) + " |" for cells in (header, *rows))
    return "\n".join([head, "|" + "---|" * left + "--:|" * (len(header) - left), *body])


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def bullet(text: str) -> str:
    return paragraph(f"- {text}", indent="  ")
