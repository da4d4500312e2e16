"""Bar charts, as SVG: a row of panels, in which each job has a bar for each allocator."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

_COLOURS = ("#0b62c4", "#e08a1e", "#b4b9c0")
_WIDTH = 820
_MARGIN = 16
_AXIS = 196  # Where the first panel starts.
_TOP = 88  # Where the first group starts.
_BAR = 13
_GAP = 13  # Between groups.
_LABEL = 64  # Room for the label of a panel's longest bar.


@dataclass(frozen=True)
class Bar:
    value: float
    label: str


@dataclass(frozen=True)
class Panel:
    title: str
    mark: float | None = None  # A value to draw a dashed line at.


@dataclass(frozen=True)
class Group:
    title: str
    subtitle: str
    bars: Sequence[Mapping[str, Bar]]  # For each panel, by the name in the legend.


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    size = f'width="{max(width, 1):.1f}" height="{_BAR - 1}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>'


def _panel(
    x: float, width: float, panel: Panel, legend: Sequence[str], groups: Sequence[Mapping[str, Bar]]
) -> Iterator[str]:
    values = (bar.value for bars in groups for bar in bars.values())
    longest = width - _LABEL
    unit = longest / max([1, *filter(math.isfinite, values)])
    mark = unit * (panel.mark or 0)
    yield _text(x, _TOP - 12, panel.title, 'font-weight="bold"')
    y = _TOP
    for bars in groups:
        for name, colour in zip(legend, _COLOURS, strict=True):
            if bar := bars.get(name):
                length = min(unit * bar.value, longest)
                yield _box(x, y, length, colour)
                yield _text(x + max(length, mark) + 5, y + 10, bar.label, 'font-size="11"')
            y += _BAR
        y += _GAP
    if mark:
        line = f"M{x + mark:.1f} {_TOP - 4}V{y - _GAP + 3}"
        yield f'<path d="{line}" stroke="#1f2328" stroke-dasharray="3 3"/>'


def draw(
    title: str, legend: Sequence[str], panels: Sequence[Panel], groups: Sequence[Group]
) -> str:
    pitch = len(legend) * _BAR + _GAP
    height, width = _TOP + pitch * len(groups), (_WIDTH - _AXIS) / len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(_MARGIN, 26, title, 'font-size="15" font-weight="bold"'),
    ]
    x = _AXIS
    for name, colour in zip(legend, _COLOURS, strict=True):
        parts += [_box(x, 39, _BAR, colour), _text(x + _BAR + 6, 49, name)]
        x += 7 * len(name) + 44
    for index, group in enumerate(groups):
        y, right = _TOP + pitch * index, 'text-anchor="end"'
        parts.append(_text(_AXIS - 8, y + 16, group.title, right))
        parts.append(
            _text(_AXIS - 8, y + 31, group.subtitle, f'{right} font-size="10.5" fill="#59636e"')
        )
    for index, panel in enumerate(panels):
        bars = [group.bars[index] for group in groups]
        parts += _panel(_AXIS + width * index, width, panel, legend, bars)
    return "\n".join([*parts, "</svg>\n"])
