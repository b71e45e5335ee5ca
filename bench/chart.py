"""Draws ratios of speeds as an SVG chart, with a panel for each kind of work."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

LINE, LABEL_WIDTH, PLOT_WIDTH, MARGIN = 17, 150, 230, 20
PANEL_WIDTH = LABEL_WIDTH + PLOT_WIDTH + 2 * MARGIN


@dataclass(frozen=True)
class Bar:
    model: str
    work: str
    ratio: float
    least: float
    most: float


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(bars: Sequence[Bar], left: int, top: int, largest: float) -> Iterator[str]:
    def x_of(ratio: float) -> float:
        return left + LABEL_WIDTH + PLOT_WIDTH * ratio / largest

    yield text(x_of(0), top, bars[0].work, 'font-weight="bold"')
    for index, bar in enumerate(bars):
        y = top + LINE * (index + 0.8)
        colour = "#7fb8e6" if bar.ratio >= 1 else "#f0a868"
        yield text(x_of(0) - 6, y + 4, bar.model, 'text-anchor="end"')
        yield f'<path d="M{x_of(0):.0f} {y:.0f}H{x_of(bar.ratio):.0f}" stroke="{colour}" stroke-width="{LINE - 4}"/>'
        yield f'<path d="M{x_of(bar.least):.0f} {y:.0f}H{x_of(bar.most):.0f}" stroke="#222"/>'
        yield text(x_of(0) + 4, y + 4, f"{bar.ratio:.2f}")
    yield f'<path d="M{x_of(1):.0f} {top + 4}v{LINE * len(bars) + 2}" stroke="#222" stroke-dasharray="3 2"/>'


def draw(bars: Sequence[Bar]) -> str:
    largest = math.ceil(2 * max(1, *(bar.most for bar in bars))) / 2
    caption = (
        "moe-run's speed over the peer's, measured on the CPU. Dashes mark equal speed, and lines the rounds' range."
    )
    shapes = [text(MARGIN, 24, caption)]
    bottoms = [52, 52]
    for work in dict.fromkeys(bar.work for bar in bars):
        chosen = [bar for bar in bars if bar.work == work]
        column = bottoms.index(min(bottoms))
        shapes += panel(chosen, column * PANEL_WIDTH, bottoms[column], largest)
        bottoms[column] += LINE * (len(chosen) + 2)
    size = f'width="{2 * PANEL_WIDTH}" height="{max(bottoms) - LINE}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
