import csv
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from tokenizers import Tokenizer
from torch.utils.data import DataLoader

from textprep.batching.options import Options
from textprep.batching.plan import plan_batches
from textprep.batching.widths import geometric_boundaries
from textprep.errors import TextprepError

LENGTHS = np.random.default_rng(0).integers(1, 100, 2000)


def as_lists(plan):
    return [batch.tolist() for batch in plan]


def sizes(plan):
    return [len(batch) for batch in plan]


def padding_share(plan, lengths):
    return 1 - sum(lengths) / sum(rows * width for rows, (width,) in plan.shapes)


def test_unseeded_batches_by_rows_keep_input_order():
    plan = plan_batches([30, 3, 28, 4, 9], batch_size=2)
    assert as_lists(plan) == [[0, 1], [2, 3], [4]]
    assert plan.shapes == [(2, (30,)), (2, (28,)), (1, (9,))]


def test_seeded_batches_by_rows_ignore_lengths():
    plan = as_lists(plan_batches(LENGTHS, batch_size=32, seed=1))
    assert plan == as_lists(plan_batches(LENGTHS[::-1], batch_size=32, seed=1))
    assert plan != as_lists(plan_batches(LENGTHS, batch_size=32))


def test_a_token_budget_groups_by_length():
    assert as_lists(plan_batches([30, 3, 28, 4], max_tokens=60)) == [[0, 2], [3, 1]]


def test_a_batch_is_cut_only_where_that_saves_much_padding():
    lengths = [100] * 2 + [10] * 8
    assert sizes(plan_batches(lengths, max_tokens=1000)) == [2, 8]
    assert sizes(plan_batches(lengths, max_tokens=1000, row_multiple=4)) == [4, 4, 2]
    assert sizes(plan_batches(lengths, max_tokens=100_000)) == [10]


@pytest.mark.parametrize("buckets", ["sorted", "geometric", 16])
def test_each_epoch_changes_both_the_batches_and_their_order(buckets):
    first, second = (plan_batches(LENGTHS, max_tokens=400, buckets=buckets, seed=(1, n)) for n in (0, 1))
    shared = {frozenset(batch) for batch in as_lists(first)} & {frozenset(b) for b in as_lists(second)}
    assert len(shared) < len(first) / 10
    assert first.shapes != second.shapes


def test_geometric_boundaries():
    assert geometric_boundaries(45) == [*range(8, 21), 22, 24, 26, 28, 30, 33, 36, 39, 42, 45]
    assert geometric_boundaries(8) == [8]
    assert geometric_boundaries(3) == [3]


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"buckets": "geometric"}, [(1, (43,)), (1, (22,)), (2, (8,))]),
        ({"buckets": "geometric", "max_length": 128}, [(1, (46,)), (1, (22,)), (2, (8,))]),
        ({"buckets": 16}, [(1, (48,)), (1, (32,)), (2, (16,))]),
        ({"buckets": [8, 50]}, [(2, (50,)), (2, (8,))]),
        ({"buckets": np.array([8, 50])}, [(2, (50,)), (2, (8,))]),
        ({"static": True}, [(4, (43,))]),
        ({"static": True, "max_length": 50, "buckets": 16}, [(4, (64,))]),
    ],
)
def test_widths(options, shapes):
    assert plan_batches([0, 8, 21, 43], batch_size=4, **options).shapes == shapes


def test_a_static_shape_comes_from_the_options_not_the_data():
    options = {"max_tokens": 1000, "max_length": 50, "row_multiple": 8, "static": True}
    assert set(plan_batches([3], **options).shapes + plan_batches(LENGTHS, **options).shapes) == {(16, (50,))}


def test_row_multiples():
    assert sizes(plan_batches([10] * 40, max_tokens=230, row_multiple=8)) == [16, 16, 8]
    assert sizes(plan_batches([10] * 24, max_tokens=240, row_multiple=8, replicas=2)) == [16, 8]
    assert sizes(plan_batches([100] * 4, max_tokens=230, row_multiple=8)) == [2, 2]


def test_replicas_split_batches_and_keep_input_order():
    assert as_lists(plan_batches([5] * 9, batch_size=4, replicas=2)) == [[0, 1, 2, 3], [4, 5], [6, 7], [8]]
    assert sizes(plan_batches([5] * 9, batch_size=1, replicas=2)) == [1] * 9 + [0]
    assert sizes(plan_batches([5] * 9, batch_size=4, replicas=2, budget="global")) == [2, 2, 2, 2, 1, 0]


def test_columns_are_filtered_and_padded_on_their_own(caplog):
    lengths = {"source": [5, 40, 6, 7], "target": [20, 3, 31, 18]}
    plan = plan_batches(lengths, max_tokens=40, max_length={"target": 30})
    assert as_lists(plan) == [[1], [0, 3]]
    assert plan.shapes == [(1, (40, 3)), (2, (7, 20))]
    assert plan.dropped.tolist() == [2]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "Dropped 1 of 4 rows" in caplog.text


@pytest.mark.parametrize(
    "lengths",
    [
        pa.array([9, 30, 3, 28, 4], pa.int32())[1:],
        pa.chunked_array([[30], [], [3, 28, 4]], pa.int64()),
        pd.Series([30, 3, 28, 4], index=[3, 2, 1, 0]),
        np.array([30, 3, 28, 4], np.uint8),
        torch.tensor([30, 3, 28, 4]),
    ],
)
def test_lengths_may_be_any_kind_of_column(lengths):
    assert as_lists(plan_batches(lengths, max_tokens=60)) == [[0, 2], [3, 1]]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, pa.array, pd.Series])
def test_restore_order_keeps_the_kind_of_container(kind):
    plan = plan_batches([30, 3, 28, 4], max_tokens=60)
    results = kind([30, 28, 4, 3])
    restored = plan.restore_order(results)
    assert type(restored) is type(results)
    assert np.asarray(restored).tolist() == [30, 3, 28, 4]
    with pytest.raises(TextprepError, match="4 rows, but there are 3 results"):
        plan.restore_order(results[:3])


def test_a_plan_is_a_batch_sampler():
    plan = plan_batches(LENGTHS, max_tokens=2000, seed=0)
    rows = [torch.full((length,), row) for row, length in enumerate(LENGTHS)]
    loader = DataLoader(rows, batch_sampler=plan, collate_fn=torch.nn.utils.rnn.pad_sequence)
    batches = list(loader)
    assert len(loader) == len(plan)
    assert [(batch.shape[1], (batch.shape[0],)) for batch in batches] == plan.shapes
    assert plan.restore_order(torch.cat([batch[0] for batch in batches])).tolist() == list(range(len(rows)))


def test_a_plan_can_be_sent_to_another_process():
    plan = plan_batches([3, 9, 4], batch_size=2, max_length=8)
    copy = pickle.loads(pickle.dumps(plan))
    assert (as_lists(copy), copy.shapes, copy.dropped.tolist()) == ([[0, 2]], [(2, (4,))], [1])


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([5, 101], {}, "Row 2 has 101 tokens, more than max_tokens=100"),
        ([900, 5, 101], {"max_length": 200}, "Row 3 has 101 tokens"),
        ({"source": [5], "target": [101]}, {}, "101 tokens in column 'target'"),
        ([97], {"buckets": 64}, "padded to 128, more than max_tokens=100"),
        ([5], {"static": True, "max_length": 128}, "padded to 128, more than max_tokens=100"),
        ([5, 33], {"buckets": [8, 32]}, "Row 2 .* last bucket boundary, 32"),
        ([5, -1], {}, "length of row 2 is -1"),
        ([5, 2.5], {}, "length of row 2 is 2.5"),
        ([5, None], {}, "length of row 2 is None"),
        (pa.array([5, None]), {}, "length of row 2 is nan"),
        (["fine"], {}, "length of row 1 is fine"),
        ([[1, 2], [3]], {}, "not its tokens"),
        (5, {}, "one number for each row"),
        ({}, {}, "no columns"),
        ({"source": [1, 2], "target": [1]}, {}, "same number of rows"),
        ({"source": [1]}, {"max_length": {"sauce": 3}}, r"names \['sauce'\].*\['source'\]"),
    ],
)
def test_bad_lengths_are_explained(lengths, options, message):
    with pytest.raises(TextprepError, match=message):
        plan_batches(lengths, max_tokens=100, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("batch_size", None),
        ("batch_size", 0),
        ("batch_size", True),
        ("max_tokens", 2.5),
        ("replicas", 0),
        ("row_multiple", 0),
        ("seed", -1),
        ("seed", (1, "2")),
        ("buckets", "geometrical"),
        ("buckets", 0),
        ("buckets", []),
        ("buckets", [8, 8]),
        ("max_length", 0),
        ("max_length", {"source": -1}),
        ("budget", "node"),
    ],
)
def test_bad_options_are_refused_without_data(name, value):
    with pytest.raises(TextprepError, match=name):
        Options(**{"batch_size": 4, name: value})


@pytest.mark.parametrize(
    ("file", "column", "dialect"),
    [
        ("SST-2/train.tsv", "sentence", {"delimiter": "\t", "quoting": csv.QUOTE_NONE}),
        ("banking77/train.csv", "text", {}),
    ],
)
def test_a_token_budget_pads_real_data_by_at_most_five_percent(data_dir, file, column, dialect):
    with (data_dir / file).open(encoding="utf-8", newline="") as lines:
        texts = [row[column].rstrip(" ") for row in csv.DictReader(lines, **dialect)]
    lengths = [
        len(ids) for ids in Tokenizer.from_pretrained("FacebookAI/roberta-base").encode_batch_fast(texts)
    ]

    assert padding_share(plan_batches(lengths, batch_size=32, seed=0), lengths) > 0.6
    for max_tokens in (512, 2048, 4096, 8192, 16384, 32768):
        assert padding_share(plan_batches(lengths, max_tokens=max_tokens, seed=0), lengths) <= 0.05
    # Tiny batches would have no padding either.
    assert sum(lengths) / len(plan_batches(lengths, max_tokens=4096, seed=0)) > 0.9 * 4096
