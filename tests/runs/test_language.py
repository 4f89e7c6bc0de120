"""Every method chooses its default model by the language of the rows."""

import pytest

from tests import tiny
from tests.splitting import read_and_split

CHINESE = {
    "text": [f"这家店的服务{word}{n}" for n in range(20) for word in ("很好", "太差")],
    "label": ["好", "差"] * 20,
}
ENGLISH = dict(zip(("text", "label"), map(list, zip(*tiny.reviews(40), strict=True)), strict=True))


@pytest.mark.parametrize(
    ("method", "rows", "version", "expected"),
    [
        ("fine-tune", CHINESE, 4, "FacebookAI/xlm-roberta-base"),
        ("fine-tune", ENGLISH, 4, "FacebookAI/roberta-base"),
        ("few-shot", CHINESE, 4, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        ("few-shot", ENGLISH, 4, "sentence-transformers/all-MiniLM-L6-v2"),
        ("fine-tune", CHINESE, 3, "FacebookAI/roberta-base"),  # An unfinished search goes on as it began.
    ],
)
def test_the_default_model_reads_the_rows(method, rows, version, expected):
    start = read_and_split(rows, version, method=method).recipe.start
    assert start.name == expected
