"""What a hand-written loop expects of a graph: a length, `to`, and a new order for each epoch."""

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata.stateful_dataloader import StatefulDataLoader

import textprep as tp
from tests.pipes.test_every_row_once import random_lengths, random_rows, source
from tests.pipes.test_graph import add_ids, graph, rows_of, table
from textprep import pipes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

LOADERS = {
    "graph": lambda pipe: pipe,
    "loader": lambda pipe: DataLoader(pipe, batch_size=None),
    "workers": lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2),
    "persistent": lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2, persistent_workers=True),
    "stateful": lambda pipe: StatefulDataLoader(pipes.Resumable(pipe), batch_size=None),
}


def count(batches):
    return sum(1 for _ in batches)


@pytest.mark.parametrize("kind", ["graph", "loader", "workers"])
def test_the_length_follows_the_epoch_and_steps_that_drop_rows(kind):
    frames = source().map(lambda frame: frame.slice(3)).filter(lambda frame: 7 not in frame["row"].tolist())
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
    assert [(batch["row"].tolist(), len(pipe)) for batch in pipe] == [(rows, 32) for rows in expected]
    assert len(calls) == 4 + 4 + 2 * 4  # Two passes, and a count whose first 4,096 rows are made twice.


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
        (lambda: source().map(random_rows).batch_frames(8), "different rows or lengths"),
        (lambda: source().map(random_lengths).batch_frames(max_tokens=64), "different rows or lengths"),
        (lambda: source().batch_frames(8).filter(bool).to_tensors(1), "its FilterIterDataPipe has none"),
        (lambda: source().to_tensors(1), "Only batch_frames counts"),
        (lambda: pipes.Resumable(graph(9)), "where a loaded state begins"),
    ],
)
def test_an_unknown_length_says_why(make, reason):
    with pytest.raises(TypeError, match=reason):
        len(make())
    assert make() and list(make())


def test_a_step_that_keeps_state_gets_advice_that_works(caplog):
    def deduplicated():
        seen = set()

        def unseen(frame):
            keys = (frame["row"].to_numpy() % 100).tolist()
            return frame.filter([key not in seen and not seen.add(key) for key in keys])

        return source().map(unseen)

    list(deduplicated().batch_frames(10))
    assert "Put .cache_frames() after that step" in caplog.text
    assert len(list(deduplicated().cache_frames().batch_frames(10))) == 10


def test_random_lengths_leave_plain_batches_their_count():
    assert len(source().map(random_lengths).batch_frames(8)) == 25


def test_a_batch_moves_with_its_cursor():
    [batch] = pipes.FrameSource(table(3)).batch_frames(3).to_tensors(1, columns=["row", "text"])
    moved = batch.to("meta", non_blocking=True)
    assert moved["row"].is_meta and batch["row"].is_cpu and moved["text"] == batch["text"]
    assert (type(moved), moved.cursor, moved.step_rows) == (pipes.Batch, batch.cursor, 3)
    with pytest.raises(TypeError):
        batch.to(torch.float16)  # It would round the ids.


@pytest.mark.parametrize("kind", LOADERS)
def test_a_repeated_order_gets_one_warning(kind, caplog):
    loader, orders = LOADERS[kind](graph(23, shuffle=True)), []
    orders.append(rows_of(list(loader)))
    for epoch in (0, 1):
        pipes.set_epoch(loader, epoch)
        orders.append(rows_of(loader))
    assert orders[0] == orders[1] != orders[2] and not caplog.records
    for _ in range(2):
        assert rows_of(loader) == orders[2]
        assert ["set_epoch" in message for message in caplog.messages] == [True]


def test_no_warning_without_shuffling_or_inside_fit(tiny_model, tmp_path, caplog):
    plain = graph(9)
    assert rows_of(plain) == rows_of(plain)
    data = {"input_ids": [[0, 5, 2]] * 8, "label": [0, 1] * 4}
    train, dev = (pipes.FrameSource(data).batch_frames(4, shuffle=True).to_tensors(1) for _ in range(2))
    tp.fit(train, dev, labels=["a", "b"], model=tiny_model, out=tmp_path, num_epochs=3, device="cpu")
    assert count(train) == count(dev) == 2
    assert "set_epoch" not in caplog.text
