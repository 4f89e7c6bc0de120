"""Any graph, with any workers, ranks and stopping point, gives each row as often as it should."""

import json
import math
import random
from collections import Counter
from fractions import Fraction
from functools import partial

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

import textprep as tp
from tests.pipes.test_graph import add_ids, flat, graph, rows_of
from tests.pipes.test_maps import contents, noise
from textprep import pipes
from textprep.batching import mixing, windows
from textprep.pipes import maps

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def dataset_of(table):
    """Return a dataset on a Parquet file's bytes. pyarrow cannot send one on a table to a spawned worker."""
    stream, parquet = pa.BufferOutputStream(), ds.ParquetFileFormat()
    pq.write_table(table, stream, row_group_size=11)
    fragment = parquet.make_fragment(stream.getvalue())
    return ds.FileSystemDataset([fragment], table.schema, parquet, pyarrow.fs.LocalFileSystem())


SOURCES = [
    lambda table: table,
    lambda table: iter(table.to_batches(11)),
    lambda table: partial(table.to_batches, 11),
    dataset_of,
]


def use_small_sizes(worker=None, put=setattr):
    """Make a hundred rows cross as many boundaries as millions do. A spawned worker must call this again."""
    put(maps, "PIECE_ROWS", 9)
    put(mixing, "_FRAME_ROWS", 25)
    put(windows, "_FIRST_WINDOW_ROWS", 6)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    use_small_sizes(put=monkeypatch.setattr)


def without_fifths(frame):
    return frame.filter(frame["row"].to_numpy() % 5 != 0)


def twice(frame):
    return pa.concat_batches([frame, frame])


def random_branch(draw, first_row, workers):
    """Return a source with some stages, and the rows of one pass over it."""
    rows = list(range(first_row, first_row + draw.randint(20, 120)))
    pipe = pipes.FrameSource(draw.choice(SOURCES)(pa.table({"row": rows})), frame_rows=draw.choice([7, 64]))
    for stage in draw.sample(["drop", "slow drop", "repeat", "random", "split", "cache"], draw.randint(0, 3)):
        if stage.endswith("drop"):
            pipe = pipe.map(without_fifths) if stage == "drop" else pipe.map_frames(without_fifths, workers)
            rows = [row for row in rows if row % 5]
        elif stage == "repeat":
            pipe, rows = pipe.map_frames(twice, workers), rows * 2
        elif stage == "random":
            pipe = pipe.map_random(noise, workers=workers).map(lambda frame: frame.select(["row"]))
        elif stage == "split":
            _, held_out = pipes.FrameSource({"row": rows}).split_rows(0.3, by="row")
            pipe, _ = pipe.split_rows(0.3, by="row")
            rows = list((Counter(rows) - Counter(flat(rows_of(held_out)))).elements())
        else:
            pipe = pipe.cache_frames(frame_rows=16)
    return pipe, rows


def random_graph(seed, workers=1, /, **changes):
    """Return the graph of this seed, and for each source its rows and how many of them an epoch has."""
    draw = random.Random(seed)
    branches, rows = zip(
        *(random_branch(draw, 1000 * n, workers) for n in range(draw.randint(1, 3))), strict=True
    )
    pipe, counts = branches[0], [len(rows[0])]
    if len(branches) > 1:
        weights = [draw.randint(1, 3) for _ in branches]
        per_weight = draw.choice([None, draw.randint(1, 40)])
        pipe = pipes.mix(branches, weights, rows=per_weight and per_weight * sum(weights))
        per_weight = per_weight or max(map(Fraction, map(len, rows), weights))
        counts = [math.floor(per_weight * weight + Fraction(1, 2)) for weight in weights]
    pipe = pipe.map(add_ids)
    pipe = pipe.map_random(noise, workers=workers) if draw.random() < 0.3 else pipe
    options = draw.choice([{"batch_size": 5}, {"max_tokens": 30}, {"batch_size": 8, "budget": "global"}])
    options |= {"shuffle": draw.random() < 0.7, "window": draw.choice([10, 50, 1000])}
    pipe = pipe.batch_frames(**options | changes)
    pipe = pipe.map_random(noise, workers=workers) if draw.random() < 0.3 else pipe
    return pipe.to_tensors(1), list(zip(rows, counts, strict=True))


def assert_as_often_as_due(delivered, sources):
    times = Counter(delivered)
    assert len(delivered) == sum(count for _, count in sources)
    for rows, count in sources:
        laps = Fraction(count, len(rows))
        assert sum(times[row] for row in set(rows)) == count
        assert all(
            math.floor(laps) * n <= times[row] <= math.ceil(laps) * n for row, n in Counter(rows).items()
        )


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 36))]
)
def test_each_row_comes_as_often_as_it_should(seed):
    draw = random.Random(-seed)
    replicas, epoch, share_done = draw.randint(1, 3), draw.randint(0, 3), draw.random()
    delivered, lengths = [], set()
    for rank in range(replicas):
        pipe, sources = random_graph(seed, rank=rank, replicas=replicas)
        pipes.set_epoch(pipe, epoch)
        length = len(pipe) if draw.random() < 0.5 else None
        whole = list(iter(pipe))
        assert length in (None, len(whole))
        lengths.add(len(whole))
        delivered += flat(rows_of(whole))

        workers, loader_workers = draw.choice([(1, 0), (1, 0), (2, 0), (1, 2), (2, 2)])
        resumed, _ = random_graph(seed, workers, rank=rank, replicas=replicas)
        stop = int(share_done * len(whole))
        pipes.seek(resumed, json.loads(json.dumps(whole[stop].cursor)))
        rest = DataLoader(
            resumed, batch_size=None, num_workers=loader_workers, worker_init_fn=use_small_sizes
        )
        assert contents(rest) == contents(whole[stop + 1 :])
    assert len(lengths) == 1
    assert_as_often_as_due(delivered, sources)


@pytest.mark.parametrize("seed", range(40))
def test_a_cursor_of_another_graph_gives_the_rest_of_the_rows_or_is_refused(seed):
    draw = random.Random(-seed)
    pipe, sources = random_graph(seed)
    whole = list(iter(pipe))
    done = whole[: draw.randint(1, len(whole))]
    changes = draw.choice(
        [{"batch_size": 3}, {"seed": 1}, {"replicas": 2}, {"window": 20}, {"shuffle": False}]
    )
    delivered, replicas = flat(rows_of(done)), changes.pop("replicas", 1)
    for rank in range(replicas):
        resumed, _ = random_graph(seed, rank=rank, replicas=replicas, **changes)
        pipes.seek(resumed, done[-1].cursor)
        try:
            delivered += flat(rows_of(resumed))
        except tp.TextprepError as error:
            assert "belongs to other batches" in str(error)
            return
    assert_as_often_as_due(delivered, sources)


@pytest.mark.parametrize(
    "changes", [{"batch_size": 8}, {"seed": 1}, {"rank": 0, "replicas": 2}, {"rows": 99}, {"rows": 0}]
)
def test_a_cursor_is_refused_after_a_change(changes):
    pipe = graph(**{"rows": 100, "shuffle": True} | changes)
    pipes.seek(pipe, list(graph(100, shuffle=True))[5].cursor)
    with pytest.raises(tp.TextprepError, match="belongs to other batches"):
        list(pipe)


def test_a_global_budget_resumes_on_any_number_of_ranks():
    whole = list(graph(100, shuffle=True, budget="global"))
    ranks = [graph(100, shuffle=True, budget="global", rank=rank, replicas=2) for rank in (0, 1)]
    for pipe in ranks:
        pipes.seek(pipe, whole[5].cursor)
    assert list(map(flat, zip(*map(rows_of, ranks), strict=True))) == rows_of(whole[6:])
