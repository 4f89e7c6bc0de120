"""A graph delivers every row once, or refuses."""

import copy
import random

import numpy as np
import pyarrow as pa
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import textprep as tp
from tests.systems import needs_fork
from textprep import pipes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROWS = list(range(200))


def source():
    data = {"row": ROWS, "score": [float("nan")] * 200, "input_ids": [[5] * (1 + row % 9) for row in ROWS]}
    return pipes.FrameSource(data, frame_rows=64)


def order(batches):
    return [row for batch in batches for row in batch["row"].tolist()]


def in_workers(make):
    batches = iter(DataLoader(make().to_tensors(1), batch_size=None, num_workers=2))
    try:
        return order(batches)
    finally:
        batches._shutdown_workers()  # After an error, the garbage collector would take ten seconds.


def on_ranks(make):
    return [row for rank in (0, 1) for row in order(make(rank=rank, replicas=2).to_tensors(1))]


def resumed(make):
    first, graph = next(iter(make().to_tensors(1))), make().to_tensors(1)
    pipes.seek(graph, first.cursor)
    return order([first, *graph])


def random_lengths(frame):
    return tp.assign(frame, input_ids=[[5] * random.randint(1, 9) for _ in range(len(frame))])


def random_tokens(frame):
    rows = frame["input_ids"].to_pylist()
    return tp.assign(frame, input_ids=[random.choices(range(99), k=len(row)) for row in rows])


def random_rows(frame):
    return frame.filter([random.random() < 0.5 for _ in range(len(frame))])


def random_order(frame):
    return frame.take(np.random.default_rng().permutation(len(frame)))


@pytest.mark.parametrize("run", [in_workers, on_ranks])
@pytest.mark.parametrize(
    ("step", "options", "is_safe"),
    [
        (random_tokens, {"max_tokens": 64}, True),
        (random_lengths, {"batch_size": 8}, True),
        (random_lengths, {"max_tokens": 64}, False),
        (random_lengths, {"batch_size": 8, "max_length": 5}, False),
        (random_rows, {"batch_size": 8}, False),
        (random_order, {"batch_size": 8}, False),
    ],
)
def test_a_random_step_is_refused_if_it_changes_the_plan(run, step, options, is_safe):
    def make(**ranks):
        return source().map(step).batch_frames(shuffle=True, **options, **ranks)

    if is_safe:
        assert sorted(run(make)) == ROWS
    else:
        with pytest.raises(tp.TextprepError, match="Put random steps in map_random"):
            run(make)


def test_random_lengths_are_fine_in_one_process_after_batching_or_in_the_workers_cache():
    assert sorted(order(source().map(random_lengths).batch_frames(max_tokens=64).to_tensors(1))) == ROWS
    assert sorted(in_workers(lambda: source().batch_frames(max_tokens=64).map(random_lengths))) == ROWS
    cached = source().map(random_lengths).cache_frames()
    assert sorted(in_workers(lambda: cached.batch_frames(max_tokens=64))) == ROWS
    with pytest.raises(tp.TextprepError, match="random steps"):  # Each rank would fill its own.
        cached.batch_frames(max_tokens=64, rank=0, replicas=2)


@pytest.mark.parametrize("run", [in_workers, on_ranks])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda **ranks: source().sharding_filter().batch_frames(8, **ranks), "Remove sharding_filter"),
        (lambda **ranks: source().batch_frames(8, **ranks).map(tp.assign).sharding_filter(), "sharding_f"),
        (lambda **ranks: source().batch_frames(32, **ranks).batch_frames(8, **ranks), "one batch_frames"),
        (lambda **ranks: source().shuffle().batch_frames(8, **ranks), r"batch_frames\(shuffle=True\)"),
    ],
)
def test_stages_that_would_lose_rows_are_refused_only_where_they_would(run, make, message):
    assert sorted(order(DataLoader(make().to_tensors(1), batch_size=None))) == ROWS
    with pytest.raises(tp.TextprepError, match=message):
        run(make)


def test_a_random_plan_or_order_cannot_be_resumed():
    assert sorted(resumed(lambda: source().map(random_tokens).batch_frames(max_tokens=64))) == ROWS
    with pytest.raises(tp.TextprepError, match="random steps"):
        resumed(lambda: source().map(random_lengths).batch_frames(max_tokens=64))
    with pytest.raises(tp.TextprepError, match="shuffle"):
        resumed(lambda: source().batch_frames(8).shuffle())


def test_workers_need_a_stage_that_divides_the_rows():
    assert sorted(in_workers(lambda: source().sharding_filter())) == ROWS
    with pytest.raises(tp.TextprepError, match="Each worker would deliver every row"):
        in_workers(source)


def shuffled(epoch=0):
    graph = source().batch_frames(8, shuffle=True).to_tensors(1)
    pipes.set_epoch(graph, epoch)
    return graph


@pytest.mark.parametrize(
    ("start_method", "workers"), [pytest.param("fork", 2, marks=needs_fork), ("spawn", 1)]
)
def test_persistent_workers_follow_set_epoch_and_seek(start_method, workers):
    graph = shuffled()
    options = {"num_workers": workers, "multiprocessing_context": start_method}
    loader = DataLoader(graph, batch_size=None, persistent_workers=True, **options)
    for epoch in (3, 1, 1, 0):
        pipes.set_epoch(graph, epoch)
        batches = iter(loader)
        pipes.set_epoch(graph, 99)  # Too late for this pass, in every worker.
        assert order(batches) == order(shuffled(epoch))
    whole = list(shuffled(2))
    pipes.seek(graph, whole[2].cursor)
    assert order(loader) == order(whole[3:])


def test_a_copy_of_a_graph_has_its_own_epoch():
    graph = shuffled()
    loader = DataLoader(graph, batch_size=None, num_workers=1, persistent_workers=True)
    first = order(loader)
    other = copy.deepcopy(graph)
    pipes.set_epoch(other, 5)
    assert order(DataLoader(other, batch_size=None)) == order(shuffled(5))
    assert (first, order(loader)) == (order(shuffled(0)), order(shuffled(1)))


def test_a_stateful_loader_with_persistent_workers_follows_set_epoch():
    def make():
        dataset = pipes.Resumable(shuffled())
        return StatefulDataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)

    loader = make()
    for epoch in (1, 2):
        loader.dataset.set_epoch(epoch)
        assert order(loader) == order(shuffled(epoch))
    loader.dataset.set_epoch(3)
    first, later = next(iter(loader)), make()
    later.load_state_dict(loader.state_dict())
    assert order([first, *later]) == order(shuffled(3))
    later.dataset.set_epoch(4)
    assert order(later) == order(shuffled(4))


@pytest.mark.parametrize("cursor", [None, 3, "abc", [0] * 8, [0, -1], [0.5]])
def test_what_is_no_cursor_is_refused(cursor):
    with pytest.raises(tp.TextprepError, match="cursor"):
        pipes.seek(shuffled(), cursor)


def test_frames_of_different_types_are_refused():
    graph = source().map(lambda f: tp.assign(f, extra=pa.nulls(len(f), "int8" if len(f) == 64 else "int16")))
    with pytest.raises(tp.TextprepError, match="same columns and types"):
        list(graph.batch_frames(8))
