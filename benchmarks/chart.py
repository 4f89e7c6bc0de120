"""Draw the README's chart from the first table of docs/performance.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WIDTH, LEFT, DECADE, TOP, ROW = 760, 270, 175, 50, 42  # In pixels.
# | [Work](#section) | Peer | 12.3× | ...
TABLE_ROW = re.compile(r"^\| \[(.+?)\]\(#.+?\) \| (.+?) \| (\D*)([\d.]+)× \|", re.MULTILINE)


def draw(page: str) -> str:
    rows = TABLE_ROW.findall(page.replace("`", "").replace("**", ""))
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        text(16, 28, "Times as fast as the peer, on two CPU cores (log scale)", 'font-weight="bold"'),
    ]
    for ratio in (1, 10, 100):
        parts.append(f'<path d="M{x_of(ratio)} {TOP - 6}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x_of(ratio), bottom + 18, f"{ratio}×", 'text-anchor="middle" fill="#555"'))
    for number, (work, peer, bound, ratio) in enumerate(rows):
        y, end = TOP + ROW * number, x_of(float(ratio))
        parts += [
            text(16, y + 15, work),
            text(16, y + 31, f"against {peer}", 'font-size="12" fill="#555"'),
            f'<path d="M{LEFT} {y + 18}H{end}" stroke="#2b6cb0" stroke-width="22"/>',
            text(max(end, LEFT) + 8, y + 23, f"{bound}{ratio}×", 'font-weight="bold"'),
        ]
    return "\n".join([*parts, "</svg>", ""])


def x_of(ratio: float) -> int:
    return round(LEFT + DECADE * math.log10(ratio))


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


if __name__ == "__main__":
    chart = draw((DOCS / "performance.md").read_text(encoding="utf-8"))
    (DOCS / "speed.svg").write_text(chart, encoding="utf-8")
