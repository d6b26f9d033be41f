"""Draws the first table of docs/performance.md as docs/speed.svg."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
SERIES = {"one thread": "#2a6fbb", "two threads": "#8fbbe8"}
LEFT, TOP, BAR, ROW, UNIT = 120, 56, 11, 30, 240


def speeds() -> dict[str, list[float]]:
    """Against the faster peer, for each thread count."""
    table = re.findall(r"(?:^\|.*\n)+", (DOCS / "performance.md").read_text(), re.M)[0]
    rows = {}
    for line in table.splitlines()[2:]:
        ratios = [float(ratio) for ratio in re.findall(r"([\d.]+)x", line)]
        rows[line.split("|")[1].strip()] = [min(ratios[:2]), min(ratios[2:])]
    return rows


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'


def main() -> None:
    rows = speeds()
    width = LEFT + UNIT * max(map(max, rows.values())) + 60
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 18, "Tenon's speed, against the faster of ONNX Runtime and OpenVINO"),
    ]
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
    (DOCS / "speed.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
