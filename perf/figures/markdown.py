"""Tables and wrapped text."""

import textwrap
from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column aligns left, and the rest right."""
    head, *body = ("| " + " | ".join(cells) + " |" for cells in (header, *rows))
    return "\n".join([head, "|---|" + "--:|" * (len(header) - 1), *body])


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def bullet(text: str) -> str:
    return paragraph(f"- {text}", indent="  ")
