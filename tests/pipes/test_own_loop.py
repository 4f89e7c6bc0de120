"""What a hand-written loop expects of a graph: a length, `to`, and a new order for each epoch."""

from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata.stateful_dataloader import StatefulDataLoader

import textprep as tp
from tests.pipes.test_every_row_once import random_lengths, random_rows, source
from tests.pipes.test_graph import add_ids, graph, rows_of, table, without_row_4
from textprep import pipes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

LOADERS = {
    "graph": lambda pipe: pipe,
    "loader": lambda pipe: DataLoader(pipe, batch_size=None),
    "workers": lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2),
    "persistent": lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2, persistent_workers=True),
    "stateful": lambda pipe: StatefulDataLoader(pipes.Resumable(pipe), batch_size=None),
    "stateful workers": lambda pipe: StatefulDataLoader(
        pipes.Resumable(pipe), batch_size=None, num_workers=2
    ),
    "stateful persistent": lambda pipe: StatefulDataLoader(
        pipes.Resumable(pipe), batch_size=None, num_workers=2, persistent_workers=True
    ),
}


def count(batches):
    return sum(1 for _ in batches)


@pytest.mark.parametrize("kind", ["graph", "loader", "workers"])
def test_the_length_follows_the_epoch_and_steps_that_drop_rows(kind):
    frames = source().map(without_row_4).filter(lambda frame: 7 not in frame["row"].tolist())
    batches = frames.batch_frames(max_tokens=20, shuffle=True, window=16).map(tp.assign).to_tensors(1)
    loader, lengths = LOADERS[kind](batches), set()
    for epoch in range(4):
        pipes.set_epoch(loader, epoch)
        assert len(loader) == count(loader)
        lengths.add(len(loader))
    assert len(lengths) > 1


def test_asking_during_a_pass_neither_disturbs_it_nor_counts_again():
    calls = []
    frames = pipes.FrameSource(table(256), frame_rows=64).map(lambda frame: calls.append(1) or add_ids(frame))
    pipe = frames.batch_frames(8, shuffle=True, window=64).to_tensors(1)
    assert pipe and not calls
    expected = rows_of(pipe)
    pipes.set_epoch(pipe, 0)
    assert [(batch["row"].tolist(), len(pipe)) for batch in pipe] == [(rows, 32) for rows in expected]
    assert len(calls) == 4 + 4 + 4  # Two passes and a count.


def test_a_length_does_not_use_up_a_source():
    def one_pass():
        return IterableWrapper(iter(table(9).to_batches(2)), deepcopy=False).map(add_ids)

    pipe = one_pass().batch_frames(4).to_tensors(1)
    with pytest.raises(TypeError, match=r"IterableWrapper.* may not give the same frames twice"):
        len(pipe)
    assert len(list(pipe)) == 3
    for frames in (one_pass().cache_frames(), pipes.FrameSource(iter(one_pass()))):
        pipe = frames.batch_frames(4)
        assert len(pipe) == count(pipe) == 3


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: source().batch_frames(8).filter(bool).to_tensors(1), "its FilterIterDataPipe has none"),
        (lambda: source().to_tensors(1), "Only batch_frames counts"),
        (lambda: pipes.mix([source()]), "Give it `rows`"),
        (lambda: pipes.Resumable(graph(9)), "where a loaded state begins"),
    ],
)
def test_an_unknown_length_says_why(make, reason):
    with pytest.raises(TypeError, match=reason):
        len(make())
    assert make() and list(make())


def test_a_step_that_keeps_state_sees_each_row_once_though_list_asks_for_the_length():
    def deduplicated():
        seen = set()

        def unseen(frame):
            keys = (frame["row"].to_numpy() % 100).tolist()
            return frame.filter([key not in seen and not seen.add(key) for key in keys])

        return source().map(unseen)

    assert len(list(deduplicated().batch_frames(10))) == 10
    assert len(list(deduplicated().cache_frames().batch_frames(10))) == 10


@pytest.mark.parametrize("step", [random_lengths, random_rows])
def test_the_length_is_that_of_the_pass_even_after_a_random_step(step):
    pipe = source().map(step).batch_frames(max_tokens=12)
    for _ in range(5):
        assert len(pipe) == count(pipe)


def test_a_batch_moves_with_its_cursor():
    [batch] = pipes.FrameSource(table(3)).batch_frames(3).to_tensors(1, columns=["row", "text"])
    moved = batch.to("meta", non_blocking=True)
    assert moved["row"].is_meta and batch["row"].is_cpu and moved["text"] == batch["text"]
    assert (type(moved), moved.cursor, moved.step_rows) == (pipes.Batch, batch.cursor, 3)
    with pytest.raises(TypeError):
        batch.to(torch.float16)  # It would round the ids.


def order_of(epoch, **options):
    pipe = graph(23, shuffle=True, **options)
    pipes.set_epoch(pipe, epoch)
    return rows_of(pipe)


@pytest.mark.parametrize("kind", LOADERS)
def test_one_process_goes_on_to_the_next_epoch(kind):
    loader = LOADERS[kind](graph(23, shuffle=True))
    assert [rows_of(list(loader)), rows_of(loader)] == [order_of(0), order_of(1)]
    pipes.set_epoch(loader, 1)
    assert [rows_of(loader), rows_of(loader)] == [order_of(1), order_of(2)]
    assert order_of(0) != order_of(1) != order_of(2)


@pytest.mark.parametrize("kind", ["graph", "loader", "workers", "persistent", "stateful"])
def test_a_pass_counts_once_the_loop_has_taken_a_batch(kind):
    loader = LOADERS[kind](graph(23, shuffle=True))
    iter(loader)  # As Lightning does.
    assert next(iter(loader))["row"].tolist() == order_of(0)[0]
    assert rows_of(loader) == order_of(1)


@pytest.mark.parametrize("kind", ["graph", "loader", "workers", "persistent"])
def test_a_look_does_not_use_up_a_cursor(kind):
    loader = LOADERS[kind](graph(23, shuffle=True))
    pipes.seek(loader, next(iter(graph(23, shuffle=True))).cursor)
    for taken in (1, 3, 1):
        assert rows_of(islice(loader, taken)) == order_of(0)[1 : 1 + taken]
    assert [(len(loader), rows_of(loader)) for _ in range(2)] == [(5, order_of(0)[1:]), (6, order_of(1))]


@pytest.mark.parametrize(
    "make",
    [
        lambda: graph(23, shuffle=True, rank=1, replicas=2),
        lambda: LOADERS["stateful"](graph(23, shuffle=True)),
        lambda: source().batch_frames(100, shuffle=True).map_frames(tp.assign, workers=2),
        lambda: pipes.mix([source()], rows=20),
    ],
)
def test_a_look_does_not_use_up_an_epoch_that_was_set(make):
    looked_at, untouched = make(), make()
    for pipe in (looked_at, untouched):
        pipes.set_epoch(pipe, 3)
    next(iter(looked_at))
    assert rows_of(looked_at) == rows_of(untouched)


def test_a_loop_that_takes_some_steps_of_each_epoch_moves_on():
    pipe = graph(23, shuffle=True)
    assert [rows_of(islice(pipe, 2)) for _ in range(3)] == [order_of(epoch)[:2] for epoch in (0, 1, 2)]
    pipes.set_epoch(pipe, 5)
    assert [rows_of(islice(pipe, 2)) for _ in range(3)] == [order_of(epoch)[:2] for epoch in (5, 5, 6)]
    pipes.set_epoch(pipe, 5)
    assert [rows_of(islice(pipe, len(pipe))) for _ in range(2)] == [order_of(5), order_of(6)]


@pytest.mark.parametrize("kind", ["graph", "workers", "persistent", "stateful"])
def test_several_ranks_must_set_each_epoch_if_they_shuffle(kind):
    ranks = {"rank": 1, "replicas": 2}
    plain, shuffled = (LOADERS[kind](graph(23, shuffle=shuffle, **ranks)) for shuffle in (False, True))
    assert rows_of(plain) == rows_of(plain)
    assert rows_of(shuffled) == order_of(0, **ranks)
    with pytest.raises(tp.TextprepError, match="set_epoch"):
        rows_of(shuffled)
    pipes.set_epoch(shuffled, 1)
    assert rows_of(shuffled) == order_of(1, **ranks)


def test_a_stateful_loaders_workers_go_on_from_a_loaded_epoch():
    first, later = (LOADERS["stateful workers"](graph(23, shuffle=True)) for _ in range(2))
    pipes.set_epoch(first, 3)
    next(iter(first))
    later.load_state_dict(first.state_dict())
    assert [rows_of(later), rows_of(later)] == [order_of(3)[1:], order_of(4)]


def test_the_pass_after_a_resumed_one_is_a_whole_epoch():
    pipe = graph(23, shuffle=True)
    pipes.seek(pipe, next(iter(pipe)).cursor)
    assert [(len(pipe), rows_of(pipe)) for _ in range(2)] == [(5, order_of(0)[1:]), (6, order_of(1))]


@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "replicas": 2}])
@pytest.mark.parametrize("kind", LOADERS)
def test_an_epoch_loop_keeps_the_position_that_was_restored_before_it(kind, ranks):
    first, later = (LOADERS[kind](graph(23, shuffle=True, **ranks)) for _ in range(2))
    pipes.set_epoch(first, 3)
    cursor = next(iter(first)).cursor
    if kind.startswith("stateful"):
        later.load_state_dict(first.state_dict())
    else:
        pipes.seek(later, cursor)
    for epoch, done in [(3, 1), (3, 0), (4, 0)]:
        pipes.set_epoch(later, epoch)
        assert rows_of(later) == order_of(epoch, **ranks)[done:]


def test_a_resumable_keeps_a_loaded_position_only_for_its_epoch():
    first, same, other = (pipes.Resumable(graph(23, shuffle=True)) for _ in range(3))
    next(iter(first))
    for later, epoch, done in [(same, 0, 1), (other, 1, 0)]:
        later.load_state_dict(first.state_dict())
        later.set_epoch(epoch)
        assert rows_of(later) == order_of(epoch)[done:]


def test_a_position_is_given_up_for_another_epoch_or_on_request():
    pipe = graph(23, shuffle=True)
    cursor = next(iter(pipe)).cursor
    pipes.seek(pipe, cursor)
    with pytest.raises(tp.TextprepError, match="load_state_dict"):
        pipes.Resumable(pipe)
    pipes.set_epoch(pipe, 1)
    assert rows_of(pipe) == order_of(1)
    pipes.seek(pipe, cursor)
    pipes.seek(pipe, pipes.Cursor(0))
    assert rows_of(pipe) == order_of(0)


def test_a_resumed_loop_takes_some_steps_of_each_epoch_once():
    pipe = graph(23, shuffle=True)
    pipes.seek(pipe, next(iter(pipe)).cursor)
    for epoch, done in [(0, 1), (1, 0), (2, 0)]:
        pipes.set_epoch(pipe, epoch)
        assert rows_of(islice(pipe, 2)) == order_of(epoch)[done : done + 2]


def test_fit_leaves_a_graph_at_its_epoch(tiny_model, tmp_path):
    data = {"row": range(8), "input_ids": [[0, 5, 2]] * 8, "label": [0, 1] * 4}
    train, dev, unused = (
        pipes.FrameSource(data).batch_frames(4, shuffle=True).to_tensors(1) for _ in range(3)
    )
    tp.fit(train, dev, labels=["a", "b"], model=tiny_model, out=tmp_path, num_epochs=3, device="cpu")
    assert rows_of(train) == rows_of(dev) == rows_of(unused)
