"""Columns past 2 GiB, where Arrow's ordinary 32-bit offsets overflow."""

import psutil
import pyarrow as pa
import pytest

import textprep as tp
from textprep import pipes

ROWS, WORDS = 33 * 1024, 4096


@pytest.fixture(scope="module")
def column():
    if psutil.virtual_memory().available < 8 * 2**30:
        pytest.skip("needs 8 GiB of free memory")
    column = pa.chunked_array(
        [pa.array([" characteristics" * WORDS] * 1024)] * (ROWS // 1024 - 1) + [["fine"] * 1024] * 2
    )
    assert column.nbytes > 2**31
    return column


@pytest.mark.slow
def test_the_steps(column, roberta):
    ids = tp.encode(column, roberta, max_length=None)
    assert ids.value_lengths().to_pylist() == [WORDS + 2] * (ROWS - 1024) + [3] * 2048
    assert ids[-1].as_py() == [0, 35093, 2]


def test_the_graph(column):
    table = pa.table({"text": column, "row": range(len(column))})
    batches = pipes.FrameSource(table).batch_frames(512, shuffle=True).to_tensors(0)
    assert sorted(row for batch in batches for row in batch["row"].tolist()) == list(range(len(column)))
