"""Draws results as an SVG: a bar for each row, from parity to its ratio on a log scale."""

import itertools
import math
from xml.sax.saxutils import escape

from bench.report import Result

LEFT, RIGHT, WIDTH, TOP, LINE = 400, 780, 950, 56, 20
INK, FAINT, WIN, LOSS = "#24292f", "#d0d7de", "#2f6fb3", "#c2571a"


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" {attributes}>{escape(content)}</text>'


def draw(results: list[Result], caption: str) -> str:
    results = [result for result in results if result.speedup]
    octaves = [math.log2(ratio) for result in results for ratio in result.speedup.values()]
    low, high = math.floor(min([-1, *octaves])), math.ceil(max([1, *octaves]))

    def x_of(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (RIGHT - LEFT)

    marks = []
    y = TOP
    for group, members in itertools.groupby(results, lambda result: result.group):
        y += LINE
        marks.append(text(12, y, group, 'font-weight="bold"'))
        for result in members:
            y += LINE
            ratio = result.speedup.get("tuned") or result.speedup["untuned"]
            start, end = sorted((x_of(1), x_of(ratio)))
            marks += [
                text(24, y, result.label),
                f'<rect x="{start:.1f}" y="{y - 6}" width="{end - start:.1f}" height="12" '
                f'fill="{WIN if ratio >= 1 else LOSS}"/>',
                text(RIGHT + 12, y, f"{ratio:.2f}x {result.peer}"),
            ]
            if untuned := result.speedup.get("untuned"):
                marks.append(
                    f'<circle cx="{x_of(untuned):.1f}" cy="{y}" r="3.5" fill="white" '
                    f'stroke="{INK}"/>'
                )

    grid = []
    for octave in range(low, high + 1):
        x = x_of(2**octave)
        grid.append(f'<path d="M{x:.1f} {TOP + 10}V{y + 10}" stroke="{FAINT if octave else INK}"/>')
        grid.append(text(x, TOP, f"{2**octave:g}x", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + LINE}" '
            f'font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            text(12, 16, "Speed against the fastest peer (circles: untuned)", 'font-size="15"'),
            text(12, 34, caption),
            *grid,
            *marks,
            "</svg>\n",
        ]
    )
