"""Run contenders in turn, so that a slow minute of the machine falls on all of them alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Figures = dict[str, float]


def in_own_process(work: Callable[[], T]) -> T:
    """A fresh interpreter, whose peak memory and caches are the work's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work).result()


def timed(work: Callable[[], object]) -> Figures:
    start = time.perf_counter()
    work()
    return {"seconds": time.perf_counter() - start}


def interleave(contenders: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    """Each contender's median figures."""
    runs = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {
        name: {figure: statistics.median(run[name][figure] for run in runs) for figure in figures}
        for name, figures in runs[0].items()
    }


def peak_host_megabytes() -> float:
    """Linux only. `getrusage` would report the parent's peak too."""
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(cells)} |")
