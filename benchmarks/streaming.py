"""Time and peak memory at ten times the rows, on a CSV file whose words keep being new."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import textprep as tp
from benchmarks.harness import Figures, in_own_process, interleave, peak_host_megabytes, print_table
from textprep.frames.writing import write_frames

MODEL = "FacebookAI/roberta-base"
COMMON = pa.array(
    ["the film is", "a story that feels", "one of the most", "not quite as good as", "with a cast so"]
)


def write_rows(path: Path, rows: int) -> None:
    """Sorted by label, with two words of eight random letters in each row."""
    random = np.random.default_rng(0)

    def frame(start: int, size: int = 10_000) -> pa.RecordBatch:
        new = [
            pa.array(random.integers(97, 123, (size, 8), np.uint8).view("S8").ravel()).cast("string")
            for _ in "ab"
        ]
        known = [COMMON.take(random.integers(len(COMMON), size=size)) for _ in "ab"]
        text = pc.binary_join_element_wise(known[0], new[0], known[1], new[1], " ")
        return pa.record_batch({"text": text, "label": np.full(size, int(start >= rows // 2))})

    write_frames(map(frame, range(0, rows, 10_000)), path)


def prepare(path: Path) -> Callable[[], int]:
    return partial(tp.prepare, path, path.with_suffix(".parquet"), model=MODEL)


def training_graph(path: Path) -> Callable[[], int]:
    """What `train` does to its data for an epoch: read, split, tokenize, shuffle, batch, make tensors."""
    from textprep import pipes
    from textprep.config.settings import TrainSettings
    from textprep.data.labelled import read_labelled
    from textprep.runs.resolve import resolve
    from textprep.runs.run import open_run
    from textprep.runs.split import hold_out

    def one_pass() -> int:
        given = TrainSettings(train=[str(path)], out=str(path.with_suffix(".run")), model=MODEL, device="cpu")
        with open_run(given) as run:
            rows = read_labelled(given, run.rules, run.scratch)
            split = hold_out(rows, resolve(given, rows, run), run)
            graph = pipes.FrameSource(split.train).batch_frames(32, shuffle=True).to_tensors(1)
            return sum(len(batch["label"]) for batch in graph) + sum(map(len, split.dev.frames()))

    return one_pass


def measure(set_up: Callable[[Path], Callable[[], int]], path: Path, rows: int) -> Figures:
    work = set_up(path)  # The imports, which are not timed.
    start = time.perf_counter()
    assert work() == rows
    return {"seconds": time.perf_counter() - start, "memory": peak_host_megabytes()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000, help="of the smaller file, a multiple of 10,000")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    sizes, works = [args.rows, 10 * args.rows], {"`prepare`": prepare, "Training graph": training_graph}
    with tempfile.TemporaryDirectory() as folder:
        paths = {rows: Path(folder, f"{rows}.csv") for rows in sizes}
        for rows, path in paths.items():
            write_rows(path, rows)
        jobs = {
            f"{name} {rows}": partial(in_own_process, partial(measure, work, paths[rows], rows))
            for name, work in works.items()
            for rows in sizes
        }
        results = interleave(jobs, args.rounds)
    table = []
    for name in works:
        small, large = (results[f"{name} {rows}"] for rows in sizes)
        cells = [f"{r['seconds']:.1f} s, {r['memory']:,.0f} MB" for r in (small, large)]
        table.append([name, *cells, *(f"{large[key] / small[key]:.2f}×" for key in ("seconds", "memory"))])
    print_table(["Work", *(f"{rows:,} rows" for rows in sizes), "Time", "Memory"], table)


if __name__ == "__main__":
    main()
