"""Draws two tables of docs/performance.md, as docs/speed.svg and docs/precision.svg."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
SERIES = {"one thread": "#2a6fbb", "two threads": "#8fbbe8"}
LEFT, TOP, BAR, ROW, UNIT = 120, 56, 11, 30, 240
ENGINES = {"Tenon": "#2a6fbb", "OpenVINO": "#8a8a8a", "ONNX Runtime": "#d9822b"}


def table(first_heading: str) -> list[list[str]]:
    """The cells below the heading."""
    page = (DOCS / "performance.md").read_text()
    lines = re.findall(rf"^\| {first_heading} \|.*\n(?:\|.*\n)+", page, re.M)[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def speeds() -> dict[str, list[float]]:
    """Against the faster peer, for each thread count."""
    rows = {}
    for name, *cells in table("Model"):
        ratios = [float(cell[:-1]) for cell in cells if cell.endswith("x")]
        rows[name] = [min(ratios[:2]), min(ratios[2:])]
    return rows


def save(name: str, width: float, height: float, parts: list[str]) -> None:
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
    )
    (DOCS / name).write_text("\n".join([start, *parts, "</svg>\n"]))


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'


def draw_speeds() -> None:
    rows = speeds()
    width = LEFT + UNIT * max(map(max, rows.values())) + 60
    bottom = TOP + ROW * len(rows)
    parts = [text(LEFT, 18, "Tenon's speed, against the faster of ONNX Runtime and OpenVINO")]
    for i, (label, colour) in enumerate(SERIES.items()):
        parts += [bar(LEFT + 120 * i, 30, BAR, colour), text(LEFT + 120 * i + 16, 40, label)]
    for row, (name, ratios) in enumerate(rows.items()):
        parts.append(text(LEFT - 8, TOP + ROW * row + BAR + 4, name, "end"))
        for i, (ratio, colour) in enumerate(zip(ratios, SERIES.values(), strict=True)):
            y = TOP + ROW * row + (BAR + 1) * i
            parts.append(bar(LEFT, y, UNIT * ratio, colour))
            parts.append(text(LEFT + UNIT * ratio + 4, y + BAR - 1, f"{ratio:.2f}x"))
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{bottom}" stroke="black"/>')
    parts.append(text(LEFT + UNIT, bottom + 14, "as fast as that peer", "middle"))
    save("speed.svg", width, bottom + 24, parts)


def draw_precisions() -> None:
    """The error is on a logarithmic axis, whose left end stands for rounding alone."""
    left, bottom, decade, unit, least = 50, 350, 150, 55, 0.01
    rows = [(name, float(ms), float(error[:-1])) for name, ms, error in table("Engine")]
    slowest = max(ms for _, ms, _ in rows)

    def place(ms: float, error: float) -> tuple[float, float]:
        return left + 20 + decade * math.log10(
            max(error, least) / least
        ), bottom - unit * slowest / ms

    parts = [text(left, 18, "BERT-base on one thread: speed, against the slowest, and error")]
    for i, (engine, colour) in enumerate(ENGINES.items()):
        parts += [bar(left + 110 * i, 30, BAR, colour), text(left + 110 * i + 16, 40, engine)]
    for times in range(1, 6):
        y = place(slowest / times, 0)[1]
        parts.append(f'<path d="M{left} {y:.0f}h{4 * decade + 90}" stroke="#e4e4e4"/>')
        parts.append(text(left - 6, y + 4, f"{times}x", "end"))
    for error, label in ((0, "rounding"), (0.1, "0.1%"), (1, "1%"), (10, "10%"), (100, "100%")):
        parts.append(text(place(1, error)[0], bottom - 14, label, "middle"))
    taken: list[tuple[float, float]] = []
    for name, ms, error in rows:
        engine, setting = name.split(", ")
        x, y = place(ms, error)
        parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4" fill="{ENGINES[engine]}"/>')
        is_crowded = any(
            abs(x - other_x) < 80 and abs(y - other_y) < 11 for other_x, other_y in taken
        )
        parts.append(
            text(x - 8, y + 4, setting, "end") if is_crowded else text(x + 8, y + 4, setting)
        )
        taken.append((x, y))
    save("precision.svg", left + 4 * decade + 110, bottom, parts)


if __name__ == "__main__":
    draw_speeds()
    draw_precisions()
