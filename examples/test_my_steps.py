"""How to test a preprocessing function of your own.

Run `pip install pytest`, and then `pytest examples/test_my_steps.py`.
"""

import re
from functools import partial

import pyarrow as pa

import textprep as tp
from textprep.testing import assert_frames_equal, check_step, tiny_tokenizer

LINK = re.compile(r"\s*https?://\S+")


def clean(column):
    return tp.lower(tp.replace(column, LINK, ""))


def preprocess(frame, tokenizer):
    return tp.assign(frame, input_ids=tp.encode(clean(frame["text"]), tokenizer, max_length=6))


def test_links_and_capitals_go():
    assert_frames_equal(clean(["GOOD https://example.com/x film", None]), ["good film", None])


def test_long_rows_are_cut_and_labels_stay():
    tokenizer = tiny_tokenizer()
    frame = pa.record_batch({"text": ["Not bad", "The plot was very very dull"], "label": [1, 0]})

    result = preprocess(frame, tokenizer)

    readable = {"text": tp.decode(result["input_ids"], tokenizer), "label": result["label"]}
    assert_frames_equal(readable, {"text": ["not bad", "the plot was very"], "label": [1, 0]})


def test_both_steps_are_safe_in_any_pipeline():
    texts = ["A fine film", "", "Très http://example.com bien"]
    check_step(clean, texts)
    check_step(partial(preprocess, tokenizer=tiny_tokenizer()), {"text": texts, "label": [1, 0, 1]})
