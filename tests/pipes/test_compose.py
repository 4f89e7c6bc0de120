"""`split_rows` and `mix`, and the splits by position that they replace."""

from collections import Counter
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

import textprep as tp
from textprep import pipes


def column(pipe, name="text"):
    return [value for frame in pipe for value in frame[name].to_pylist()]


TEXTS = {"row": range(6000), "text": [f"text {row % 2000}" for row in range(6000)]}


def test_the_sides_share_no_value_however_the_rows_come():
    train, dev = pipes.FrameSource(TEXTS).split_rows(0.1)
    assert sorted(column(train, "row") + column(dev, "row")) == list(range(6000))
    held_out = set(column(dev))
    assert 160 < len(held_out) < 240
    for texts in (
        pa.array(TEXTS["text"][::-1], pa.large_string()),
        pa.array(TEXTS["text"]).dictionary_encode(),
    ):
        other_train, _ = pipes.FrameSource({"text": texts}, frame_rows=100).split_rows(0.1)
        assert set(column(other_train.batch_frames(64, shuffle=True))) == set(TEXTS["text"]) - held_out
    assert len(held_out & set(column(pipes.FrameSource(TEXTS).split_rows(0.1, seed=1)[1]))) < 50


def test_a_split_never_changes():
    _, dev = pipes.FrameSource({"text": list("abcdefghijklmnop")}).split_rows(0.5)
    assert "".join(column(dev)) == "abcefghjklmno"


def test_a_split_takes_several_columns_of_any_type():
    users = [row % 30 or None for row in range(900)]
    data = {"row": range(900), "user": users, "ids": [[row // 30] for row in range(900)]}
    as_read_from_csv = data | {"user": [user and str(user) for user in users]}
    devs = [
        pipes.FrameSource(rows).split_rows(0.3, by=["user", "ids"])[1] for rows in (data, as_read_from_csv)
    ]
    assert column(devs[0], "row") == column(devs[1], "row")
    assert 220 < len(column(devs[0], "row")) < 320
    assert len(set(column(devs[0], "user"))) == 30


def test_a_side_can_be_split_again():
    rest, _ = pipes.FrameSource(TEXTS).split_rows(0.1)
    assert 140 < len(set(column(rest.split_rows(0.1)[1]))) < 220


def test_both_sides_can_be_read_at_once():
    train, dev = pipes.FrameSource(TEXTS, frame_rows=640).map(tp.assign).split_rows(0.1)
    batches = train.batch_frames(1000, shuffle=True, window=1000)
    assert len({len(column(dev)) for _ in batches}) == 1


def every_tenth(frame):
    return frame.filter(np.arange(len(frame)) % 10 != 0)


def counting():
    numbers = count()
    return lambda frame: frame.filter([next(numbers) % 10 != 0 for _ in range(len(frame))])


@pytest.mark.parametrize(
    "split",
    [
        lambda rows: rows.map(every_tenth),
        lambda rows: rows.map(counting()),
        lambda rows: rows.map(lambda frame: frame.slice(len(frame) // 10)),
        lambda rows: rows.map(lambda f: tp.assign(f, n=range(len(f)))).map(
            lambda f: every_tenth(f).drop_columns("n")
        ),
        lambda rows: rows.map(
            lambda f: {"ids": [[1] * (row % 50) for row in every_tenth(f)["row"].to_pylist()]}
        ),
        lambda rows: rows.map_frames(every_tenth),
        lambda rows: rows.map_frames(lambda f: every_tenth(f.filter(f["row"].to_numpy() % 7 != 0))),
    ],
)
def test_a_split_by_position_is_refused_where_it_would_leak(split):
    assert list(split(pipes.FrameSource(TEXTS)).batch_frames(64))
    assert list(split(pipes.FrameSource(TEXTS)).cache_frames().batch_frames(64, shuffle=True))
    with pytest.raises(tp.TextprepError, match="split_rows"):
        list(split(pipes.FrameSource(TEXTS)).batch_frames(64, shuffle=True))


@pytest.mark.parametrize("stage", ["map", "map_frames"])
@pytest.mark.parametrize("rows", [*range(2, 12), 3000])
def test_a_split_by_position_is_refused_however_few_the_rows(stage, rows):
    with pytest.raises(tp.TextprepError, match="split_rows"):
        list(getattr(source("a", rows), stage)(every_tenth).batch_frames(32, shuffle=True))


@pytest.mark.parametrize("stage", ["map", "map_frames"])
def test_a_split_by_position_is_refused_after_a_mix_unless_a_cache_fixes_its_order(stage):
    mixed = pipes.mix([source("a", 50), source("b", 50)]).map_frames(tp.assign)
    assert len(column(getattr(mixed.cache_frames(), stage)(every_tenth).batch_frames(32))) == 90
    with pytest.raises(tp.TextprepError, match="split_rows"):
        list(getattr(mixed, stage)(every_tenth).batch_frames(32))


def test_a_slow_step_that_drops_rows_gets_one_frame_again_once_for_the_graph():
    sizes = []

    def step(frame):
        sizes.append(len(frame))
        return frame.filter(frame["row"].to_numpy() % 10 != 0)

    graph = pipes.FrameSource(TEXTS).map_frames(step).batch_frames(64, shuffle=True)
    assert [len(column(graph)) for _ in range(3)] == [5400] * 3
    assert sizes == [1000] * (3 * 6 + 1)


def packed(frame):
    rows = frame["row"].to_pylist()
    return {"ids": [rows[start : start + 7] for start in range(0, len(rows), 7)]}


@pytest.mark.parametrize(
    "step",
    [
        lambda frame: frame.filter(frame["row"].to_numpy() % 10 != 0),
        lambda frame: frame.take(np.unique(frame["text"].to_pylist(), return_index=True)[1]),
        packed,
    ],
)
def test_a_step_may_drop_rows_by_their_content_or_pack_them(step):
    assert list(pipes.FrameSource(TEXTS).map(step).batch_frames(64, shuffle=True))


def source(name, rows, **options):
    return pipes.FrameSource({"text": [f"{name} {row}" for row in range(rows)]}, **options)


def test_a_mix_keeps_its_proportions_all_through_the_epoch():
    texts = column(pipes.mix([source("a", 8000, frame_rows=700), source("b", 2000)], weights=[0.8, 0.2]))
    assert [text for text in texts if text[0] == "a"] == column(source("a", 8000))
    assert [text for text in texts if text[0] == "b"] == column(source("b", 2000))
    from_b = np.cumsum([text[0] == "b" for text in texts])
    assert np.abs(from_b - 0.2 * np.arange(1, 10001)).max() < 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_source_that_runs_out_starts_again_until_every_row_has_come(shuffle):
    mixed = pipes.mix([source("a", 9000), source("b", 400), source("c", 5)], weights=[3, 1, 0])
    graph = mixed.batch_frames(100, shuffle=shuffle)
    assert len(graph) == 120
    times = Counter(column(graph))
    assert Counter((text[0], count) for text, count in times.items()) == {
        ("a", 1): 9000,
        ("b", 7): 200,
        ("b", 8): 200,
    }


def test_with_rows_each_epoch_draws_a_new_sample_of_a_large_source():
    graph = pipes.mix([source("a", 200), source("b", 10)], weights=[2, 1], rows=100).batch_frames(10)
    epochs = [column(graph) for _ in range(30)]
    for texts in epochs:
        assert (len(texts), len(set(texts)), sum(text[0] == "a" for text in texts)) == (100, 77, 67)
    assert len(set().union(*epochs)) == 210


@pytest.mark.parametrize("rows", [1, 100, 4096, 4097])
def test_with_rows_a_mix_has_a_length_in_frames(rows):
    mixed = pipes.mix([source("a", 2000), source("b", 900)], rows=rows)
    assert len(mixed) == len(mixed.map(tp.assign)) == sum(1 for _ in mixed)


def test_with_rows_a_source_may_be_endless():
    def endless():
        return ({"text": [f"a {number}"] * 50} for number in count())

    graph = pipes.mix([pipes.FrameSource(endless), source("b", 10)], rows=90).batch_frames(10, window=200)
    assert (len(graph), len(column(graph))) == (9, 90)


def test_the_seed_decides_the_order_of_a_mix():
    orders = [column(pipes.mix([source("a", 50), source("b", 50)], seed=seed)) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]


def test_sources_may_differ_in_the_order_and_the_width_of_their_columns():
    first = pipes.FrameSource({"text": ["a"], "label": pa.array([0], pa.int8())})
    second = pipes.FrameSource({"label": [1], "text": pa.array(["b"], pa.large_string())})
    [frame] = pipes.mix([first, second])
    assert frame.sort_by("text").to_pydict() == {"text": ["a", "b"], "label": [0, 1]}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: source("a", 3).split_rows(10), "between 0 and 1"),
        (lambda: source("a", 3).split_rows(0.5, by="user")[0], "column 'user'"),
        (lambda: source("a", 3).batch_frames(2).split_rows(0.5), "before batch_frames"),
        (lambda: pipes.mix([source("a", 3).batch_frames(2)]), "before batch_frames"),
        (lambda: pipes.mix(["a.csv"]), "list of graphs"),
        (lambda: pipes.mix([source("a", 3)], weights=[1, 1]), "each of its 1 sources"),
        (lambda: pipes.mix([source("a", 3)] * 2, weights=[2, -1]), "at least 0"),
        (lambda: pipes.mix([source("a", 3), source("b", 0)]), "Source 2 of mix has no rows"),
        (lambda: pipes.mix([source("a", 3), pipes.FrameSource({"row": [1]})]), "same columns"),
        (lambda: pipes.mix([source("a", 3), pipes.FrameSource({"text": [1]})]), "same types"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(tp.TextprepError, match=message):
        list(make())
