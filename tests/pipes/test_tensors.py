"""`to_tensors` on what transformers' tokenizers give, against transformers' collators."""

import polars as pl
import pyarrow as pa
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper
from transformers import AutoTokenizer, DataCollatorForTokenClassification

import textprep as tp
from textprep import pipes

TEXTS = ["green tea is hot", "no"]


@pytest.fixture(scope="module")
def reference():
    return AutoTokenizer.from_pretrained("FacebookAI/roberta-base")


@pytest.mark.parametrize("padding", [False, True])
@pytest.mark.parametrize("multiple", [None, 8])
@pytest.mark.parametrize("step", [1, -1])
def test_a_tokenizers_columns_are_padded_as_transformers_pads_them(reference, padding, multiple, step):
    data = dict(
        reference(TEXTS, padding=padding, return_token_type_ids=True, return_special_tokens_mask=True)
    )
    data["labels"] = [[token % 3 for token in row] for row in data["input_ids"]]
    collate = DataCollatorForTokenClassification(reference, pad_to_multiple_of=multiple)
    expected = collate(pa.table(data).to_pylist())
    source = pipes.FrameSource(dict(list(data.items())[::step]))
    [batch] = source.batch_frames(2, buckets=multiple).to_tensors(1)
    torch.testing.assert_close({name: batch[name] for name in expected}, dict(expected))


def test_padding_that_is_given_by_name_holds():
    data = {"input_ids": [[5, 6], [5]], "labels": [[2, 2], [2]], "token_type_ids": [[1, 1], [1]]}
    [batch] = pipes.FrameSource(data).to_tensors({"input_ids": 1, "labels": 9})
    assert [batch[name][1, 1] for name in data] == [1, 9, 0]


@pytest.mark.parametrize("kind", [pa.list_(pa.bool_()), pa.list_(pa.int8(), 2), pa.list_(pa.float32())])
def test_a_mask_of_any_type_is_kept(kind):
    data = {"input_ids": [[5, 6], [5, 1]], "attention_mask": pa.array([[1, 1], [1, 0]]).cast(kind)}
    [batch] = pipes.FrameSource(data).to_tensors(1, columns=["input_ids"])
    assert batch["attention_mask"].tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"input_ids": [[5, 6]], "attention_mask": [[1]]}, "a 0 or 1 for each id"),
        ({"input_ids": [[5, 6]], "attention_mask": [1]}, "a 0 or 1 for each id"),
        ({"hash": pa.array([2**64 - 1], pa.uint64())}, "too large for an int64 tensor"),
        ({"hash": pa.array([[2**63]], pa.list_(pa.uint64()))}, "too large for an int64 tensor"),
    ],
)
def test_what_no_tensor_can_hold_is_refused(data, message):
    with pytest.raises(tp.TextprepError, match=message):
        list(pipes.FrameSource(data).to_tensors(1))


def test_a_rebuilt_batch_has_no_false_step_rows():
    [batch] = pipes.FrameSource({"id": pa.array([2**63 - 1], pa.uint64())}).to_tensors(1)
    assert (batch["id"].tolist(), batch.step_rows) == ([2**63 - 1], 1)
    for name in ("step_rows", "cursor"):
        with pytest.raises(tp.TextprepError, match=f"rebuilt without its {name}"):
            getattr(type(batch)(dict(batch)), name)


def tensors(data, pad_id=1, **options):
    [batch] = pipes.FrameSource(data).batch_frames(4).to_tensors(pad_id, **options)
    return {name: value.tolist() for name, value in batch.items()}


IDS = {"input_ids": [[5, 6], [5]]}


@pytest.mark.parametrize(
    ("name", "lists", "padded"),
    [
        ("ner_tags", [[1, 0], [2]], [[1, 0], [2, -100]]),
        ("loss_mask", [[1, 0], [1]], [[1, 0], [1, 0]]),
        ("positions", [[0, 1], [0]], [[0, 1], [0, 0]]),
        ("weights", [[0.5, 1.5], [2.0]], [[0.5, 1.5], [2.0, 0.0]]),
        ("is_word", [[True, False], [True]], [[True, False], [True, False]]),
        ("decoder_input_ids", [[7, 7], [7]], [[7, 7], [7, 1]]),
        ("target", [[7], [7, 7, 7]], [[7, 1, 1], [7, 7, 7]]),
    ],
)
@pytest.mark.parametrize("named", [False, True])
def test_only_ids_are_padded_with_the_pad_id(name, lists, padded, named):
    batch = tensors(IDS | {name: lists}, columns=[name] if named else None)
    assert batch[name] == padded
    assert [sum(row) for row in batch[f"{name}_mask"]] == list(map(len, lists))


def test_a_column_of_ids_keeps_its_padding_where_it_is_as_long_by_chance():
    data = {"input_ids": [[5], [5, 5]], "target": [[7, 7, 7], [7, 7]]}
    batches = pipes.FrameSource(data).batch_frames(1, static=True, max_length=4).map(tp.assign).to_tensors(1)
    assert [batch["target"].tolist() for batch in batches] == [[[7, 7, 7]], [[7, 7, 1, 1]]]


def test_equally_long_lists_without_known_ids_need_their_padding_named():
    data = {"tags": [[1, 0], [2]], "words": [[5, 6], [5]]}
    with pytest.raises(tp.TextprepError, match="may be a real tag"):
        tensors(data)
    assert tensors(data, {"words": 1, "tags": -100})["tags"] == [[1, 0], [2, -100]]
    [batch] = pipes.FrameSource(data).batch_frames(2, by="words").to_tensors(1)
    assert (batch["words"][1, 1], batch["tags"][1, 1]) == (1, -100)


def test_a_label_is_a_tensor_or_an_error():
    assert tensors(IDS | {"label": ["1", " 0"]})["label"] == [1, 0]
    assert tensors(IDS | {"label": pa.array([3, 4]).dictionary_encode()})["label"] == [3, 4]
    for labels in (["good", "bad"], ["0.5", "1"], [["a"], ["b"]], [None, None]):
        with pytest.raises(tp.TextprepError, match="encode_labels"):
            tensors(IDS | {"label": labels})
    assert "label" not in tensors(IDS | {"label": ["good", "bad"]}, columns=["input_ids"])


@pytest.mark.parametrize("multiple", [None, 8])
def test_padding_on_the_left_is_that_of_transformers(multiple):
    reference = AutoTokenizer.from_pretrained("FacebookAI/roberta-base", padding_side="left")
    data = dict(reference(TEXTS))
    data["labels"] = [[token % 3 for token in row] for row in data["input_ids"]]
    collate = DataCollatorForTokenClassification(reference, pad_to_multiple_of=multiple)
    [batch] = pipes.FrameSource(data).batch_frames(2, buckets=multiple).to_tensors(1, side="left")
    expected = dict(collate(pa.table(data).to_pylist()))
    torch.testing.assert_close({name: batch[name] for name in expected}, expected)


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow, pa.Table.to_pandas])
def test_each_table_is_one_batch(convert):
    in_two_chunks = pa.concat_tables([pa.table(IDS)] * 2)
    [batch] = IterableWrapper([convert(in_two_chunks)]).to_tensors(1)
    assert batch["input_ids"].tolist() == [[5, 6], [5, 1]] * 2


def test_a_stage_that_loses_the_rows_of_a_step_is_refused_on_several_ranks():
    batches = pipes.FrameSource(IDS).batch_frames(1, rank=0, replicas=2)
    rebuilt = batches.map(lambda frame: pa.record_batch(frame.to_pydict()))
    assert [batch.step_rows for batch in rebuilt.filter(bool).to_tensors(1)] == [2]
    with pytest.raises(tp.TextprepError, match="lost the batch's cursor"):
        list(rebuilt.concat().to_tensors(1))
