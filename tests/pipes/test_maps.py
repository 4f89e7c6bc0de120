"""`map_frames` and `map_random`: in order, once for each row, and the same wherever they run."""

import io
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from collections import Counter
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm.auto import tqdm

import textprep as tp
from tests.pipes.test_graph import add_ids, flat, rows_of, table
from textprep import pipes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def source(rows=300, frame_rows=64):
    return pipes.FrameSource(table(rows), frame_rows=frame_rows)


def noted(frame, folder):
    """Add ids, and write down which rows this process has seen."""
    with (folder / f"{os.getpid()}.rows").open("a") as file:
        file.write("".join(f"{row}\n" for row in frame["row"].to_pylist()))
    return add_ids(frame)


def seen(folder):
    return Counter(int(row) for path in folder.glob("*.rows") for row in path.read_text().split())


def noise(frame, rng):
    return tp.assign(frame, noise=rng.integers(2**40, size=len(frame)))


def word_dropout(frame, rng):
    rows = [[word for word in row if rng.random() > 0.3] for row in frame["input_ids"].to_pylist()]
    return pa.record_batch({"row": frame["row"], "input_ids": pa.array(rows, pa.list_(pa.int64()))})


def contents(batches):
    return [{name: value.tolist() for name, value in batch.items()} for batch in batches]


def children():
    return {child.pid for child in multiprocessing.active_children()}


def slow_at_first(frame):
    time.sleep(0.2 if frame["row"][0].as_py() == 0 else 0)
    return tp.assign(add_ids(frame), process=[os.getpid()] * len(frame))


def test_workers_keep_the_order_of_a_plain_map():
    batches = list(iter(source().map_frames(slow_at_first, workers=2).batch_frames(max_tokens=40)))
    assert rows_of(batches) == rows_of(source().map(add_ids).batch_frames(max_tokens=40))
    processes = set(flat(batch["process"].to_pylist() for batch in batches))
    assert len(processes - {os.getpid()}) == 2


WAYS = {
    "a loop": lambda graph: rows_of(graph),
    "list": lambda graph: rows_of(list(graph)),
    "a progress bar": lambda graph: rows_of(tqdm(graph, file=io.StringIO())),
    "len": lambda graph: len(graph) and rows_of(graph),
    "workers": lambda graph: rows_of(list(DataLoader(graph, batch_size=None, num_workers=2))),
    "len and workers": lambda graph: (
        len(graph) and rows_of(DataLoader(graph, batch_size=None, num_workers=2))
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("workers", [1, 2])
def test_the_function_sees_each_row_once_an_epoch(way, workers, tmp_path):
    graph = source().map_frames(partial(noted, folder=tmp_path), workers).batch_frames(8, shuffle=True)
    for epoch in (1, 2):
        assert sorted(flat(WAYS[way](graph.to_tensors(1)))) == list(range(300))
        assert seen(tmp_path) == dict.fromkeys(range(300), epoch)


@pytest.mark.parametrize("way", ["a loop", "a progress bar"])
def test_the_first_batch_waits_for_few_rows(way, tmp_path):
    graph = source(60_000, 16384).map_frames(partial(noted, folder=tmp_path)).batch_frames(max_tokens=512)
    next(iter(graph if way == "a loop" else tqdm(graph, file=io.StringIO())))
    assert len(seen(tmp_path)) == 4096


def test_workers_prepare_the_next_window_while_the_loop_uses_this_one(tmp_path):
    graph = source(20_000, 16384).map_frames(partial(noted, folder=tmp_path), workers=2).batch_frames(8)
    batches = iter(graph)
    next(batches)
    deadline = time.monotonic() + 60
    while len(seen(tmp_path)) < 10 * 1024 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert 10 * 1024 <= len(seen(tmp_path)) < 16384


def test_a_resumed_pass_skips_the_step_for_earlier_windows(tmp_path):
    frames = source().map_frames(partial(noted, folder=tmp_path)).map_random(noise)
    graph = frames.batch_frames(32, window=64).to_tensors(1)
    *_, before_last, last = iter(graph)
    pipes.seek(graph, before_last.cursor)
    assert contents(graph) == contents([last])
    assert [row for row, times in sorted(seen(tmp_path).items()) if times == 2] == list(range(256, 300))


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def failing(frame, error):
    if 200 in frame["row"].to_pylist():
        raise KeyError("row 200") if error == "plain" else Unpicklable("row", 200)
    return frame


def dying(frame):
    return os._exit(3) if 200 in frame["row"].to_pylist() else frame


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        (partial(failing, error="plain"), KeyError, "in failing"),
        (partial(failing, error="odd"), RuntimeError, "in failing"),
        (dying, tp.TextprepError, "exit code 3"),
    ],
)
def test_a_failure_reaches_the_loop_and_ends_the_workers(step, kind, words):
    before = children()
    with pytest.raises(kind) as failure:
        list(source().map_frames(step, workers=2).batch_frames(8))
    assert words in "".join(traceback.format_exception(failure.value))
    assert children() <= before


def sleeping(frame):
    time.sleep(600 if frame["row"][0].as_py() else 0)
    return frame


def test_leaving_the_loop_ends_busy_workers():
    before = children()
    for _ in source().map_frames(sleeping, workers=2).batch_frames(8, window=8).to_tensors(1):
        assert len(children() - before) == 2
        break
    assert children() <= before


ORPHANS = """
import multiprocessing, sys, time
from textprep.base.pools import ProcessPool

pool = ProcessPool(time.sleep, 2)
pool.submit(600)
print(*(child.pid for child in multiprocessing.active_children()), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_busy_workers_end_with_their_parent(is_killed):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", ORPHANS], stdin=pipe, stdout=pipe, text=True) as parent:
        workers = [psutil.Process(int(number)) for number in parent.stdout.readline().split()]
        if is_killed:
            parent.kill()
        try:
            assert (len(workers), parent.communicate(timeout=60)[0]) == (2, "")  # Each holds the pipe open.
        except subprocess.TimeoutExpired:
            for process in (parent, *workers):
                process.kill()
            raise


@pytest.fixture
def spawning():
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.slow
def test_spawned_workers_give_the_same_batches(spawning):
    def batches(workers):
        return contents(source().map_random(noise, workers=workers).batch_frames(8).to_tensors(1))

    assert batches(2) == batches(1)


def test_a_function_that_cannot_be_sent_to_spawned_workers_is_named(spawning):
    with pytest.raises(tp.TextprepError, match="top level of a module"):
        list(source().map_frames(lambda frame: frame, workers=2))


def augmented(place, workers=1, seed=0):
    frames = source().map(add_ids)
    if place == "before":
        return (
            frames.map_random(word_dropout, seed, workers)
            .batch_frames(max_tokens=40, window=99)
            .to_tensors(1)
        )
    return frames.batch_frames(max_tokens=40, window=99).map_random(word_dropout, seed, workers).to_tensors(1)


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_random_step_depends_only_on_the_seed_the_epoch_and_the_position(place):
    graph = augmented(place)
    first, second = list(graph), list(graph)
    assert contents(first) not in (contents(second), contents(augmented(place, seed=1)))
    for workers, loader_workers in [(2, 0), (1, 2), (2, 2)]:
        loader = DataLoader(augmented(place, workers), batch_size=None, num_workers=loader_workers)
        pipes.seek(loader, second[12].cursor)
        assert contents(loader) == contents(second[13:]) != []


def test_no_two_frames_steps_or_ranks_draw_the_same_numbers():
    def renamed(frame):
        return frame.rename_columns({"noise": "earlier"})

    noisy = source().map_random(noise).map(renamed).map_random(noise)
    mixed = pipes.mix([noisy, noisy], weights=[1, 2])
    frames = [frame.select(["earlier", "noise"]) for frame in mixed]
    for rank in (0, 1):
        frames += source().batch_frames(8, rank=rank, replicas=2).map_random(noise)
    numbers = [frame[name] for frame in frames for name in {"earlier", "noise"} & set(frame.schema.names)]
    assert len(np.unique(np.concatenate(numbers))) == 2 * 900 + 300


def test_a_random_step_may_follow_to_tensors_or_stand_alone():
    def add_noise(batch, rng):
        batch["noise"] = rng.random(2)
        return batch

    for graph in (source(9).batch_frames(4).to_tensors(1).map_random(add_noise), source(9).map_random(noise)):
        first, second = ([batch["noise"].tolist() for batch in graph] for _ in range(2))
        pipes.set_epoch(graph, 1)
        assert [batch["noise"].tolist() for batch in graph] == second != first


def test_a_stateful_loader_with_workers_resumes_a_slow_graph():
    def loader():
        return StatefulDataLoader(pipes.Resumable(augmented("before", 2)), batch_size=None, num_workers=2)

    first, later = loader(), loader()
    batches = iter(first)
    done = [next(batches) for _ in range(5)]
    later.load_state_dict(first.state_dict())
    assert contents([*done, *later]) == contents(augmented("before"))


def test_fit_counts_the_steps_of_each_epoch_of_a_random_graph(tiny_model, tmp_path):
    def thinned(frame, rng):
        return frame.filter(rng.random(len(frame)) < 0.5)

    rows = {"input_ids": [[0, 5, 2]] * 16, "label": [0, 1] * 8}
    graph = pipes.FrameSource(rows).map_random(thinned).batch_frames(1).to_tensors(1)
    metrics = tp.fit(graph, labels=["a", "b"], model=tiny_model, out=tmp_path, num_epochs=3, device="cpu")
    counts = [len(list(graph)) for _ in range(3)]
    assert metrics["train"]["steps"] == sum(counts) != 3 * counts[0]
