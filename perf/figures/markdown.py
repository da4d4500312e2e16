"""Tables, wrapped text, and the generated sections of a page."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_SECTION = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewrite(page: Path, sections: Mapping[str, str]) -> None:
    text = _SECTION.sub(lambda at: f"{at[1]}\n{sections[at[2]]}\n\n{at[3]}", page.read_text())
    page.write_text(text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column aligns left, and the rest right."""
    head, *body = ("| " + " | ".join(cells) + " |" for cells in (header, *rows))
    return "\n".join([head, "|---|" + "--:|" * (len(header) - 1), *body])


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def bullet(text: str) -> str:
    return paragraph(f"- {text}", indent="  ")
