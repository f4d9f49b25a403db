"""Draws the ratios of docs/performance.md as docs/speed.svg, so that each figure is stated in one place.

Usage: python benches/chart.py [MARKDOWN [SVG]]

A bar is drawn for each row of a table whose last cell is like `2.3x`. Its first cell is the label.
"""

import math
import re
import sys
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Tones half way between white and black, which read on either.
INK, AHEAD, BEHIND = "#757b84", "#2f81d6", "#c9661c"
ROW, TOP, PLOT, LETTER = 22, 52, 380, 7.2
# A longer bar is cut short, so that the ratios near 1 and 2 can still be told apart.
LONGEST = 6
# A label and its ratio as it is written.
Bar = tuple[str, str]


def read_bars(markdown: str) -> dict[str, list[Bar]]:
    """By the heading that they are under."""
    sections: dict[str, list[Bar]] = {}
    heading = ""
    for line in re.sub(r"(?ms)^```.*?^```", "", markdown).splitlines():
        line = re.sub(r"[`*]", "", re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", line)).strip()
        if line.startswith("#"):
            heading = line.lstrip("# ")
        elif row := re.fullmatch(r"\|([^|]*)\|(?:.*\|)?\s*(\d+(?:\.\d+)?)[x×]\s*\|?", line):
            sections.setdefault(heading, []).append((row[1].strip(), row[2]))
    return sections


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def draw(sections: dict[str, list[Bar]]) -> str:
    bars = [bar for section in sections.values() for bar in section]
    left = 16 + LETTER * max(len(words) for words in [*sections, *(label for label, _ in bars)])
    limit = min(LONGEST, max(3, math.ceil(max(float(ratio) for _, ratio in bars))))
    unit, width, height = PLOT / limit, left + PLOT + 72, TOP + ROW * (len(bars) + len(sections)) + 4
    title, bold = "Times as fast as the fastest peer", 'font-weight="600"'
    shapes, y = [text(left, 18, title, bold)], TOP
    for heading, section in sections.items():
        shapes.append(text(left - 8, y + 15, heading, f'text-anchor="end" {bold}'))
        y += ROW
        for label, written in section:
            ratio = float(written)
            length, colour = min(ratio, limit) * unit, AHEAD if ratio >= 1 else BEHIND
            point = "l8 7l-8 7" if ratio > limit else "v14"
            shapes += [
                text(left - 8, y + 15, label, 'text-anchor="end"'),
                f'<path d="M{left:.0f} {y + 4}h{length:.1f}{point}H{left:.0f}z" fill="{colour}"/>',
                # In a column of their own, where no line crosses them.
                text(width - 8, y + 15, f"{written}x", 'text-anchor="end"'),
            ]
            y += ROW
    for ratio, dashes in ((1, "none"), (2, "4 3")):
        x = left + ratio * unit
        shapes.append(f'<path d="M{x:.1f} {TOP - 4}V{y}" stroke="{INK}" stroke-dasharray="{dashes}"/>')
        shapes.append(text(x, TOP - 10, f"{ratio}x", 'text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="0 0 {width:.0f} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" '
        f'fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *shapes, "</svg>\n"])


def main() -> None:
    source = Path(sys.argv[1]) if sys.argv[1:] else DOCS / "performance.md"
    target = Path(sys.argv[2]) if sys.argv[2:] else DOCS / "speed.svg"
    if not source.is_file():
        sys.exit(__doc__)
    sections = read_bars(source.read_text())
    if not sections:
        sys.exit(f"{source} has no table row that ends in a ratio such as 2.3x")
    target.write_text(draw(sections))
    print(f"{target}: {sum(map(len, sections.values()))} bars")


if __name__ == "__main__":
    main()
