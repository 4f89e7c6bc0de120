"""Sources that are read as the loop goes: a function, an iterator and a pyarrow dataset."""

import gc
import pickle
import tempfile
from itertools import count

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from torch.utils.data import DataLoader

import textprep as tp
from tests.pipes.test_graph import flat, rows_of, table
from textprep import pipes
from textprep.batching import recording

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.mark.parametrize(("kind", "shuffle"), [("function", False), ("function", True), ("iterator", False)])
def test_an_endless_stream_is_read_only_as_far_as_needed(kind, shuffle):
    numbers = count()

    def frames():
        return (pa.table({"row": [number] * 10}) for number in numbers)

    graph = pipes.FrameSource(frames if kind == "function" else frames()).batch_frames(
        4, shuffle=shuffle, window=40
    )
    assert len(next(iter(graph))) == 4
    assert next(numbers) == 4


def test_a_function_is_called_once_for_each_epoch():
    epochs = count()

    def frames():
        yield pa.table({"row": [next(epochs)] * 3}).to_pandas()

    graph = pipes.FrameSource(frames).batch_frames(2)
    assert [(len(graph), rows_of(graph)) for _ in range(2)] == [(2, [[0, 0], [0]]), (2, [[1, 1], [1]])]


@pytest.mark.parametrize("memory", [0, 2**20])
def test_an_iterator_serves_every_pass_and_every_worker(memory, monkeypatch, tmp_path):
    monkeypatch.setattr(recording, "_MEMORY_BYTES", memory)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    graph = pipes.FrameSource(iter(table(50).to_batches(7))).batch_frames(4, window=8).to_tensors(1)
    next(iter(graph))
    for batches in (
        DataLoader(graph, batch_size=None, num_workers=2),
        graph,
        pickle.loads(pickle.dumps(graph)),
    ):
        assert flat(rows_of(batches)) == list(range(50))
    assert len(list(tmp_path.glob(".textprep-*"))) == (memory == 0)
    del graph, batches
    gc.collect()
    assert list(tmp_path.glob(".textprep-*")) == []


def test_an_iterator_that_has_failed_gives_no_short_epoch():
    def frames():
        yield table(3)
        raise OSError("The connection dropped.")

    source = pipes.FrameSource(frames())
    with pytest.raises(OSError, match="dropped"):
        list(source)
    with pytest.raises(tp.TextprepError, match="has failed"):
        list(source)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_function_over_a_used_up_iterator_gives_no_empty_epoch(shuffle):
    frames = iter(table(9).to_batches(2))
    graph = pipes.FrameSource(lambda: frames).batch_frames(4, shuffle=shuffle)
    assert len(rows_of(graph)) == 3
    with pytest.raises(tp.TextprepError, match="used up"):
        rows_of(graph)
    empty = pipes.FrameSource(lambda: [table(9)[:0]]).batch_frames(4, shuffle=shuffle)
    assert rows_of(empty) == rows_of(empty) == []


def test_an_earlier_releases_cursor_resumes_an_iterator():
    def graph():
        return pipes.FrameSource(iter(table(300).to_batches(7)), frame_rows=64).batch_frames(10, window=100)

    first, second = graph().to_tensors(1), graph()
    pipes.seek(first, [0, 12, 1, 1, 36, 2])  # As commit 44d0f69 gave it after 120 rows.
    batch = next(iter(first))
    pipes.seek(second, batch.cursor)
    assert flat(rows_of([batch, *second])) == list(range(120, 300))


@pytest.fixture
def dataset(tmp_path):
    rows = pa.table({"row": range(8000), "label": np.arange(8000) // 4000})
    options = {"partitioning": ["label"], "partitioning_flavor": "hive", "preserve_order": True}
    ds.write_dataset(rows, tmp_path, format="parquet", max_rows_per_group=500, **options)
    return ds.dataset(tmp_path, partitioning="hive")


def test_a_dataset_keeps_its_order_its_partitions_and_its_filter(dataset):
    assert pa.Table.from_batches(pipes.FrameSource(dataset, frame_rows=300)) == dataset.to_table()
    graph = pipes.FrameSource(dataset.filter(ds.field("row") < 10)).batch_frames(4, shuffle=True)
    assert sorted(flat(rows_of(graph))) == list(range(10))


def test_a_dataset_that_is_partitioned_by_label_is_well_mixed(dataset):
    graph = pipes.FrameSource(dataset).batch_frames(100, shuffle=True, window=1000).to_tensors(1)
    first, second = list(graph), list(graph)
    assert rows_of(first) != rows_of(second)
    assert sorted(flat(rows_of(second))) == list(range(8000))
    assert all(0.2 < batch["label"].float().mean() < 0.8 for batch in second)


def test_the_small_first_windows_of_a_sorted_stream_are_well_mixed():
    graph = pipes.FrameSource(lambda: table(20_000).to_batches(1000)).batch_frames(200, shuffle=True)
    assert 8000 < np.mean(next(iter(graph))["row"]) < 12_000


def test_a_transform_of_datasets_is_never_ignored():
    rows = datasets.Dataset(table(3)).with_transform(lambda batch: {"text": ["changed"] * len(batch["text"])})
    with pytest.raises(tp.TextprepError, match="with_transform"):
        pipes.FrameSource(rows)
    assert rows_of(pipes.FrameSource(rows.with_format(None))) == [[0, 1, 2]]
