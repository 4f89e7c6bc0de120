"""`to_tensors` on what transformers' tokenizers give, against transformers' collators."""

import pyarrow as pa
import pytest
import torch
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
