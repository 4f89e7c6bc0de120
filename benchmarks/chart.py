"""Draw a chart of the main speed-ups, from the tables of the manual's page on performance."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PAGE = DOCS / "reference/performance.md"
CHART = DOCS / "images/speed.svg"
WIDTH, LEFT, DECADE, TOP, ROW = 760, 270, 175, 50, 42  # In pixels.
# Each bar's title and peer, and how its row of a table begins.
BARS = [
    ("SST-2's text to ids", "datasets.map", "| The whole column, warm |"),
    ("The same with BERT, on a Zen 3", "tokenizers", "| BERT, short, warm |"),
    ("A file to shuffled batches", "datasets and a DataLoader", "| The file to shuffled batches"),
    ("Training all layers", "Trainer, random batches", "| textprep, random batches |"),
    ("Prediction", "transformers' pipeline", "| textprep in fp32 |"),
    ("Prediction in int8", "transformers' pipeline in fp32", "| textprep in int8 |"),
    ("A distilled student in int8", "pipeline on its teacher", "| The default student in int8 |"),
]


def speed_up(page: str, row_start: str) -> str:
    """Return the first ratio in the first row that begins with `row_start` and has a ratio."""
    return re.findall(rf"^{re.escape(row_start)}.*?([\d.]+)×", page, re.MULTILINE)[0]


def draw(page: str) -> str:
    rows = [(work, peer, speed_up(page, row_start)) for work, peer, row_start in BARS]
    bottom = TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        text(16, 28, "Times as fast as the peer, on two Zen 5 cores (log scale)", 'font-weight="bold"'),
    ]
    for ratio in (1, 10, 100):
        parts.append(f'<path d="M{x_of(ratio)} {TOP - 6}V{bottom}" stroke="#ccc"/>')
        parts.append(text(x_of(ratio), bottom + 18, f"{ratio}×", 'text-anchor="middle" fill="#555"'))
    for number, (work, peer, ratio) in enumerate(rows):
        y, end = TOP + ROW * number, x_of(float(ratio))
        parts += [
            text(16, y + 15, work),
            text(16, y + 31, f"against {peer}", 'font-size="12" fill="#555"'),
            f'<path d="M{LEFT} {y + 18}H{end}" stroke="#2b6cb0" stroke-width="22"/>',
            text(max(end, LEFT) + 8, y + 23, f"{ratio}×", 'font-weight="bold"'),
        ]
    return "\n".join([*parts, "</svg>", ""])


def x_of(ratio: float) -> int:
    return round(LEFT + DECADE * math.log10(ratio))


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
