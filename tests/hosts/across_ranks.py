"""Run as two processes by test_across_ranks.py: graphs whose ranks talk to each other."""

import json
import os
import random
import sys
from functools import partial
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader
from tqdm import tqdm

import textprep as tp
from textprep import pipes

ROWS = 300


def source():
    return pipes.FrameSource({"row": range(ROWS)}, frame_rows=64)


def noted(frame, folder):
    folder.mkdir(exist_ok=True)
    with (folder / f"{os.getpid()}.rows").open("a") as file:
        file.write("".join(f"{row}\n" for row in frame["row"].to_pylist()))
    return frame


def noise(frame, rng):
    return tp.assign(frame, noise=rng.integers(2**40, size=len(frame)))


def batches(frames):
    return frames.batch_frames(8, shuffle=True, window=100).to_tensors(1)


def contents(batches):
    return [{name: value.tolist() for name, value in batch.items()} for batch in batches]


def outcome(batches):
    try:
        return contents(batches)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main(folder, rank):
    dist.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)

    def shared(name, workers):
        frames = source().map_frames(partial(noted, folder=folder / name), workers, across_ranks=True)
        return batches(frames.map_random(noise, across_ranks=True))

    def failing(frame):
        return frame["absent"] if rank == 1 else frame

    def reordered(frame):
        return frame.take(random.sample(range(len(frame)), len(frame)))

    counted, resumed = DataLoader(shared("len", 2), batch_size=None), shared("resumed", 1)
    alone = list(batches(source().map_random(noise)))
    pipes.seek(resumed, list(shared("whole", 1))[9].cursor)
    cached = source().map_frames(partial(noted, folder=folder / "cache"), across_ranks=True).cache_frames()
    results = {
        "alone": contents(alone),
        "bar": outcome(tqdm(shared("bar", 2)) if rank == 0 else shared("bar", 2)),
        "length": len(counted),
        "len": outcome(counted),
        "resumed": outcome(resumed),
        "cache": len(list(cached)),
        "failing": outcome(batches(source().map_frames(failing, across_ranks=True))),
        "reordered": outcome(batches(source().map(reordered).map_frames(tp.assign, across_ranks=True))),
        "own rows": outcome(batches(pipes.FrameSource(lambda: [{"row": range(rank, ROWS, 2)}]))),
        "loader": outcome(DataLoader(shared("loader", 1), batch_size=None, num_workers=1)),
    }
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dying = source().map_frames(lambda frame: os._exit(0) if rank == 1 else frame, across_ranks=True)
    (folder / "survivor.json").write_text(json.dumps(outcome(batches(dying))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
