"""An SVG bar chart of Kiln's ratios to its peers. A group that has a mean appears as that mean."""

import math
from html import escape

from record import Json, groups_of, thread_counts, threads_label

WIDTH, LEFT, RIGHT, TOP = 960, 450, 50, 64
BAR, GAP = 9, 8
COLOURS = ["#1f5f9f", "#6fb0e0", "#2f8f6f", "#8fcfaf"]


def bars_of(record: Json) -> list[tuple[str, dict[int, float]]]:
    """The label, and the ratio at each thread count."""
    bars = []
    for rows in groups_of(record).values():
        for row in [row for row in rows if row.is_mean] or rows:
            for libraries, by_threads in row.comparisons().items():
                ratios = {threads: comparison["ratio"] for threads, comparison in by_threads.items()}
                bars.append((f"{row.name} ({libraries})", ratios))
    return bars


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(record: Json) -> str:
    bars, counts = bars_of(record), thread_counts(record)
    colours = {count: COLOURS[index % len(COLOURS)] for index, count in enumerate(counts)}
    powers = [math.log2(value) for _, ratios in bars for value in ratios.values()]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    pitch = BAR * len(counts) + GAP
    bottom = TOP + pitch * len(bars)

    def position(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log2(ratio) - low) / (high - low)

    parts = [box(0, 0, WIDTH, bottom + 28, "white")]
    parts.append(
        text(12, 22, f"How many times better Kiln is than its peer: {record['conditions']['processor']}", size=14)
    )
    for index, count in enumerate(counts):
        parts += [
            box(LEFT + 90 * index, 38, 14, BAR, colours[count]),
            text(LEFT + 90 * index + 19, 47, threads_label(count)),
        ]
    for power in range(low, high + 1):
        x = position(2**power)
        parts.append(box(x - 0.5, TOP - 6, 1, bottom - TOP + 6, "#444" if power == 0 else "#ddd"))
        parts.append(text(x, bottom + 16, f"{2**power:g}x", "middle"))

    for index, (label, ratios) in enumerate(bars):
        top = TOP + pitch * index
        parts.append(text(LEFT - 10, top + BAR * len(ratios) / 2 + 4, label, "end"))
        for line, (count, ratio) in enumerate(ratios.items()):
            start, end = sorted((position(1), position(ratio)))
            parts.append(box(start, top + BAR * line, end - start, BAR - 1, colours[count]))
            parts.append(text(end + 5, top + BAR * line + 7.5, f"{ratio:.2f}", size=9))

    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" font-family="sans-serif">'
    return "\n".join([opening, *parts, "</svg>\n"])
