import copy
import gc
import pickle
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, strategies as st
from torch.utils.data import DataLoader

import textprep as tp
from textprep import pipes
from textprep.frames import blocks

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def table(rows):
    return pa.table({"row": range(rows), "text": [f"text {row}" for row in range(rows)]})


def add_ids(frame):
    return tp.assign(frame, input_ids=[[row + 2] * (1 + row % 7) for row in frame["row"].to_pylist()])


def without_row_4(frame):
    return frame.filter(frame["row"].to_numpy() != 4)


def graph(rows, batch_size=4, frame_rows=64, **options):
    source = pipes.FrameSource(table(rows), frame_rows=frame_rows)
    return source.map(add_ids).batch_frames(batch_size, **options).to_tensors(1)


def rows_of(batches):
    return [batch["row"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


def test_batches_are_padded_tensors_in_input_order():
    first, second = graph(3, batch_size=2)
    assert list(first) == ["row", "input_ids", "attention_mask"]
    assert first["input_ids"].tolist() == [[2, 1], [3, 3]]
    assert first["attention_mask"].tolist() == [[1, 0], [1, 1]]
    assert (second["row"].tolist(), second.step_rows) == ([2], 1)


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("options", [{}, {"buckets": "geometric"}, {"max_tokens": 14}])
def test_every_row_once_whatever_the_workers(replicas, options):
    seen = []
    for rank in range(replicas):
        pipe = graph(23, shuffle=True, window=8, rank=rank, replicas=replicas, **options)
        direct = rows_of(pipe)
        for workers in (0, 1, 3):
            pipes.set_epoch(pipe, 0)
            assert rows_of(DataLoader(pipe, batch_size=None, num_workers=workers)) == direct
        seen.append(direct)
    assert len({len(batches) for batches in seen}) == 1
    assert sorted(flat(flat(seen))) == list(range(23))


def test_spawned_workers_tokenize(roberta):
    step = partial(encode_text, tokenizer=roberta)
    pipe = pipes.FrameSource(table(9)).map(step).batch_frames(2, shuffle=True).to_tensors(1)
    loader = DataLoader(pipe, batch_size=None, num_workers=2, multiprocessing_context="spawn", timeout=120)
    expected = [(batch["input_ids"].tolist(), batch.cursor) for batch in pipe]
    pipes.set_epoch(pipe, 0)
    assert [(batch["input_ids"].tolist(), batch.cursor) for batch in loader] == expected


def encode_text(frame, tokenizer):
    return tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer))


@pytest.mark.parametrize("budget", ["device", "global"])
@pytest.mark.parametrize("filtered", [False, True])
def test_nine_rows_on_two_ranks(budget, filtered):
    source = pipes.FrameSource(table(9)).map(add_ids)
    source = source.map(without_row_4) if filtered else source
    ranks = [list(source.batch_frames(4, rank=r, replicas=2, budget=budget).to_tensors(1)) for r in (0, 1)]
    assert sorted(flat(rows_of(flat(ranks)))) == [row for row in range(9) if row != 4 or not filtered]
    for first, second in zip(*ranks, strict=True):
        assert first.step_rows == second.step_rows == len(first["row"]) + len(second["row"])


@given(
    rows=st.integers(0, 40),
    window=st.integers(1, 20),
    frame_rows=st.integers(1, 200),
    shuffle=st.booleans(),
    options=st.sampled_from([{}, {"max_tokens": 14}, {"max_length": 5}, {"rank": 1, "replicas": 2}]),
    stop=st.integers(0, 40),
)
def test_seek_continues_exactly(rows, window, frame_rows, shuffle, options, stop):
    make = partial(graph, rows * 5, frame_rows=frame_rows, shuffle=shuffle, window=window, **options)
    pipe, resumed = make(), pickle.loads(pickle.dumps(make()))
    pipes.set_epoch(pipe, 2)
    length, batches = len(pipe), list(pipe)
    done = batches[: stop + 1]
    pipes.seek(resumed, done[-1].cursor if done else pipes.Cursor(2))
    assert (length, len(resumed)) == (len(batches), len(batches) - len(done))
    assert rows_of(done) + rows_of(resumed) == rows_of(batches)


def test_seek_works_with_workers_and_behind_other_stages():
    source = (
        pipes.FrameSource(table(300), frame_rows=64).map(add_ids).filter(lambda f: 7 not in f["row"].tolist())
    )
    pipe = source.batch_frames(16, shuffle=True, window=32).to_tensors(1)
    batches = list(pipe)
    pipes.seek(pipe, batches[9].cursor)
    assert rows_of(DataLoader(pipe, batch_size=None, num_workers=3)) == rows_of(batches[10:]) != []


def test_seek_does_not_replay_the_data():
    calls = []
    source = pipes.FrameSource(table(640), frame_rows=64).map(lambda frame: calls.append(1) or add_ids(frame))
    pipe = source.batch_frames(32, shuffle=True, window=64).to_tensors(1)
    pipes.seek(pipe, list(iter(pipe))[-2].cursor)  # list(pipe) would count the batches first.
    assert (len(list(iter(pipe))), len(calls)) == (1, 10 + 1)


@pytest.mark.parametrize("kind", ["csv", "spilled csv", "small row groups", "one row group"])
def test_a_file_sorted_by_label_is_well_mixed(tmp_path, monkeypatch, kind):
    data = pa.table({"row": range(8192), "label": [0] * 4096 + [1] * 4096})
    path = tmp_path / ("sorted.csv" if "csv" in kind else "sorted.parquet")
    if "csv" in kind:
        data.to_pandas().to_csv(path, index=False)
    else:
        pq.write_table(data, path, row_group_size=8 if kind == "small row groups" else None)
    if kind == "spilled csv":
        monkeypatch.setattr(blocks, "_MEMORY_BYTES", 0)

    def three_epochs():
        pipe = pipes.FrameSource(path, frame_rows=512).batch_frames(128, shuffle=True, window=512)
        for epoch in range(3):
            pipes.set_epoch(pipe, epoch)
            yield [batch["row"].cast("int64").to_pylist() for batch in pipe]

    epochs = list(three_epochs())
    assert epochs == list(three_epochs())
    assert epochs[0] != epochs[1] != epochs[2] != epochs[0]
    for batches in epochs:
        assert sorted(flat(batches)) == list(range(8192))
        assert all(0.2 < np.mean(np.array(batch) >= 4096) < 0.8 for batch in batches)


def test_spilled_rows_equal_those_in_memory_and_are_cleaned_up(tmp_path, monkeypatch):
    frames = table(1000).to_batches(77)
    in_memory = list(blocks.store(frames, frame_rows=256).frames(seed=[1]))
    monkeypatch.setattr(blocks, "_MEMORY_BYTES", 0)
    spilled = blocks.store(frames, frame_rows=256, folder=tmp_path)
    assert list(spilled.frames(seed=[1])) == in_memory
    assert len(list(tmp_path.iterdir())) == 1
    del spilled
    gc.collect()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("shared_dictionary", [True, False])
def test_a_spill_of_tokens_takes_about_their_size(tmp_path, monkeypatch, roberta, shared_dictionary):
    texts = [" ".join(str(row * word % 4001) for word in range(20)) for row in range(4000)]
    split = partial(tp.tokenize, tokenizer=roberta if shared_dictionary else "whitespace")
    frames = [pa.record_batch({"tokens": split(texts[row : row + 1000])}) for row in range(0, 4000, 1000)]
    in_memory = pa.Table.from_batches(blocks.store(frames, frame_rows=1024).frames(seed=[1]))
    monkeypatch.setattr(blocks, "_MEMORY_BYTES", 0)
    spilled = blocks.store(frames, frame_rows=1024, folder=tmp_path)
    assert next(tmp_path.iterdir()).stat().st_size < 1.3 * sum(frame.nbytes for frame in frames)
    assert pa.Table.from_batches(spilled.frames(seed=[1])).to_pylist() == in_memory.to_pylist()


def test_a_copy_of_a_spilled_graph_outlives_it_and_a_pickle_says_why_not(monkeypatch):
    monkeypatch.setattr(blocks, "_MEMORY_BYTES", 0)
    original = pipes.FrameSource(table(50).to_batches(7)).batch_frames(8, shuffle=True).to_tensors(1)
    copied, pickled, expected = copy.deepcopy(original), pickle.dumps(original), rows_of(original)
    del original
    gc.collect()
    assert rows_of(copied) == expected
    del copied
    gc.collect()
    with pytest.raises(tp.TextprepError, match="is gone"):
        list(pickle.loads(pickled))


def test_the_cache_runs_earlier_stages_once():
    calls = []
    cached = pipes.FrameSource(table(50)).map(lambda frame: calls.append(1) or add_ids(frame)).cache_frames()
    pipe = cached.batch_frames(8, shuffle=True).to_tensors(1)
    first = rows_of(pipe)
    pipes.set_epoch(pipe, 1)
    assert rows_of(pipe) != first
    assert sorted(flat(rows_of(pipe))) == list(range(50))
    assert len(calls) == 1


@pytest.mark.parametrize(
    "convert", [pl.from_arrow, pa.Table.to_pandas, pa.Table.to_pydict, lambda t: iter(t.to_batches(2))]
)
def test_other_sources(convert):
    pipe = pipes.FrameSource(convert(table(5))).batch_frames(2, shuffle=True).to_tensors(1, columns=["text"])
    for _ in range(2):
        assert sorted(flat(batch["text"] for batch in pipe)) == table(5)["text"].to_pylist()


def test_several_columns_are_padded_apart_and_filtered(caplog):
    data = {"source": [[5] * 3, [5] * 9, [5]], "target": [[6] * 10, [6], [6] * 30]}
    batched = pipes.FrameSource(data).batch_frames(4, by=["source", "target"], max_length={"target": 20})
    [batch] = batched.to_tensors({"source": 0, "target": -100})
    assert (batch["source"].shape, batch["target_mask"].shape) == ((2, 9), (2, 10))
    assert batch["target"][1, 1] == -100
    assert "Dropped 1 rows" in caplog.text


@pytest.mark.parametrize(
    "options", [{}, {"buckets": 8}, {"static": True}, {"rank": 1, "replicas": 2, "budget": "global"}]
)
@pytest.mark.parametrize(
    "step", [tp.assign, lambda f: pa.record_batch(f.to_pydict()), pl.from_arrow, pa.RecordBatch.to_pydict]
)
def test_a_stage_between_batching_and_tensors_changes_nothing(options, step):
    batched = pipes.FrameSource(table(21)).map(add_ids).batch_frames(4, shuffle=True, **options)
    direct = list(batched.to_tensors(1))
    pipes.set_epoch(batched, 0)
    mapped = list(batched.map(step).to_tensors(1))
    torch.testing.assert_close(direct, mapped)
    assert [vars(batch) for batch in direct] == [vars(batch) for batch in mapped]


def test_one_static_shape():
    batches = list(graph(23, static=True, max_length=8, window=8))
    assert {batch["input_ids"].shape for batch in batches} == {(4, 8)}
    assert torch.cat([batch["row"][batch["row_mask"]] for batch in batches]).tolist() == list(range(23))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: graph(3, rank=2, replicas=2), "rank must be from 0 to 1"),
        (lambda: graph(3, batch_size=None), "Give batch_size"),
        (lambda: list(graph(3, max_tokens=9, by="ids")), "list column 'ids'"),
        (lambda: list(pipes.FrameSource(table(3)).map(len).batch_frames(2)), "record batches, got int"),
        (lambda: list(pipes.FrameSource({"label": [1, None]}).to_tensors(0)), "holds nulls"),
        (lambda: pipes.set_epoch(pipes.FrameSource(table(3)), 1), "one batch_frames stage"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call()


def test_replicas_without_a_rank_are_refused():
    with pytest.raises(tp.TextprepError, match="rank too"):
        pipes.FrameSource({"input_ids": [[1], [2]]}).batch_frames(1, replicas=2)
