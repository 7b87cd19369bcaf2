"""The few shapes that our pictures need, as SVG. All text is escaped here, and only here.

Styles are attributes, as a style sheet would leak into the notebook that shows the picture.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from html import escape

from .layout import Point
from .words import printable

LINE = 17
#: Common monospaced fonts are 0.6 of their size wide, and some a little more.
_FONT, _CHARACTER = 12, 7.3
INK, FAINT, WIRE = "#1f2933", "#5f6b7a", "#8793a1"


def document(width: float, height: float, title: str, parts: Iterable[str]) -> str:
    """It has its own background, to be legible on a dark page."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-size="{_FONT}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" role="img">\n'
        f"<title>{_escaped(title)}</title>\n"
        f'<rect width="{width:.0f}" height="{height:.0f}" fill="#ffffff"/>\n'
        + "".join(parts)
        + "</svg>\n"
    )


def moved(x: float, y: float, parts: Iterable[str]) -> str:
    return f'<g transform="translate({x:.1f} {y:.1f})">\n{"".join(parts)}</g>\n'


def frame(x: float, y: float, width: float, height: float, fill: str, stroke: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="6" '
        f'fill="{fill}" stroke="{stroke}"/>\n'
    )


def text(x: float, top: float, words: str, colour: str = INK, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return (
        f'<text x="{x:.1f}" y="{top + _FONT + 1:.1f}" fill="{colour}"{weight} '
        f'xml:space="preserve">{_escaped(words)}</text>\n'
    )


def text_width(words: str) -> float:
    columns = (1 + (unicodedata.east_asian_width(c) in "WF") for c in printable(words))
    return _CHARACTER * sum(columns)


def wire(points: Sequence[Point], arrow: bool) -> str:
    """Downwards through `points`, which it leaves and reaches vertically."""
    (x, y), *rest = points
    path = [f"M{x:.1f} {y:.1f}"]
    for to_x, to_y in rest:
        middle = (y + to_y) / 2
        path.append(f"C{x:.1f} {middle:.1f} {to_x:.1f} {middle:.1f} {to_x:.1f} {to_y:.1f}")
        x, y = to_x, to_y
    line = f'<path d="{"".join(path)}" fill="none" stroke="{WIRE}" stroke-width="1.2"/>\n'
    return line + arrow * f'<path d="M{x:.1f} {y:.1f}l-3 -5h6z" fill="{WIRE}"/>\n'


def _escaped(words: str) -> str:
    return escape(printable(words), quote=False).encode("ascii", "xmlcharrefreplace").decode()
