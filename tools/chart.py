"""Draws docs/ratios.svg from the tables in docs/performance.md."""

import html
import math
import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| (.+?) \| (.+?) \|.*\*\*([\d.]+)x\*\*", re.MULTILINE)
WIDTH, EVEN, PER_DOUBLING, LINE = 1200, 880, 50, 20


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text())
    height = LINE * (len(rows) + 2)
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    for power in range(-3, 6):
        x, shade = EVEN + PER_DOUBLING * power, "#ddd" if power else "#333"
        parts.append(f'<path d="M{x} {LINE}V{height}" stroke="{shade}"/>')
        parts.append(f'<text x="{x}" y="14" text-anchor="middle">{2**power:g}x</text>')
    for number, (what, against, ratio) in enumerate(rows, start=1):
        y, length = LINE * number + 8, PER_DOUBLING * math.log2(float(ratio))
        label = html.escape(f"{what} / {against}".replace("`", ""))
        colour = "#2a6fb0" if length >= 0 else "#c8642a"
        parts += [
            f'<text x="8" y="{y + 11}">{label}</text>',
            f'<path d="M{EVEN} {y + 7}h{length:.1f}" stroke="{colour}" stroke-width="13"/>',
            f'<text x="{EVEN + max(length, 0) + 5:.1f}" y="{y + 11}">{ratio}</text>',
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="12">'
    )
    (DOCS / "ratios.svg").write_text("\n".join([opening, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
