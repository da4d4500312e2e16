"""The bar chart of memory held, as SVG."""

import math
from html import escape
from itertools import groupby

from perf.figures.memory import NAMES, Trace

_COLOURS = {"unfrag": "#0b62c4", "expandable": "#e08a1e", "default": "#b4b9c0"}
_WIDTH = 760
_MARGIN = 16
_AXIS = 170  # Where bars start.
_LONGEST_BAR = 520
_BAR = 12


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _bar(x: float, y: float, width: float, allocator: str) -> str:
    size = f'width="{max(width, 1):.1f}" height="{_BAR - 1}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{_COLOURS[allocator]}"/>'


def draw(traces: list[Trace]) -> str:
    title = "Peak memory held beyond the peak live bytes (simulated GPU; less is better)"
    parts = [_text(_MARGIN, 26, title, 'font-size="15" font-weight="bold"')]
    for column, allocator in enumerate(_COLOURS):
        x = _AXIS + (0, 90, 260)[column]
        parts += [_bar(x, 42, _BAR, allocator), _text(x + _BAR + 6, 52, NAMES[allocator])]

    values = [trace.held(allocator) for trace in traces for allocator in _COLOURS]
    most = max([1, *filter(math.isfinite, values)])
    y = 58
    for several, group in groupby(traces, key=lambda trace: trace.streams > 1):
        heading = "Several streams" if several else "One stream"
        parts.append(_text(_MARGIN, y + 16, heading, 'font-weight="bold"'))
        y += 22
        for trace in group:
            parts.append(_text(_AXIS - 8, y + 22, trace.name, 'text-anchor="end"'))
            for allocator in _COLOURS:
                value = trace.held(allocator)
                width = _LONGEST_BAR * min(value / most, 1)
                label = _text(_AXIS + width + 5, y + 9, f"{value:.1f}%", 'font-size="10.5"')
                parts += [_bar(_AXIS, y, width, allocator), label]
                y += _BAR
            y += 9

    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 6}" '
            f'viewBox="0 0 {_WIDTH} {y + 6}" font-family="sans-serif" font-size="12" '
            'fill="#1f2328">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
