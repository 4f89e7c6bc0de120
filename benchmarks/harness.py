"""Run contenders in turn, so that a slow minute of the machine falls on all of them alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Figures = dict[str, float]
EndTurn = Callable[[Figures], None]

OURS = "textprep"
PEER_HEADER = ["Work", "textprep, ms", "Peer", "Peer, ms", "Speed-up"]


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


def compare(work: str, contenders: Mapping[str, Callable[[], object]], rounds: int) -> list[list[str]]:
    """A row under PEER_HEADER for each contender other than OURS."""
    results = interleave({name: partial(timed, run) for name, run in contenders.items()}, rounds)
    ours = results[OURS]["seconds"]
    return [
        [
            work,
            f"{ours * 1000:,.1f}",
            name,
            f"{result['seconds'] * 1000:,.1f}",
            f"{result['seconds'] / ours:.2f}×",
        ]
        for name, result in results.items()
        if name != OURS
    ]


def take_turns(contenders: Mapping[str, Callable[[EndTurn], None]]) -> dict[str, list[Figures]]:
    """Interleave long jobs, each in its own process, while the others wait.

    A job is given a function to call with its figures after each turn, which returns when its next is due.
    """
    spawn = multiprocessing.get_context("spawn")
    turns: dict[str, list[Figures]] = {name: [] for name in contenders}
    running = {}
    for name, job in contenders.items():
        ours, theirs = spawn.Pipe()
        running[name] = ours, spawn.Process(target=_in_turns, args=(job, theirs), daemon=True)
        running[name][1].start()
        theirs.close()
    while running:
        for name, (connection, process) in list(running.items()):
            connection.send("go")
            try:
                turns[name].append(connection.recv())
            except EOFError:
                process.join()
                if process.exitcode:
                    raise RuntimeError(f"{name} failed.") from None
                del running[name]
    return turns


def _in_turns(job: Callable[[EndTurn], None], connection: Connection) -> None:
    def end_turn(figures: Figures) -> None:
        connection.send(figures)
        connection.recv()

    connection.recv()
    job(end_turn)


def prepare_together(
    jobs: Mapping[str, Callable[[Callable[[], None]], None]], *, prepare_seconds: float, turn_seconds: float
) -> dict[str, str]:
    """Start all jobs at once, each in its own process. Then let each finish alone, while the others wait.

    A job is given a function to call when it is prepared, which returns when its turn is due.
    A job that dies or is late costs no other its turn. Returns what became of those.
    """
    spawn, deadline = multiprocessing.get_context("spawn"), time.monotonic() + prepare_seconds
    running, failures = {}, {}
    for name, job in jobs.items():
        ours, theirs = spawn.Pipe()
        running[name] = ours, spawn.Process(target=_when_due, args=(job, theirs))
        running[name][1].start()
        theirs.close()
    for name, (connection, process) in running.items():
        if not wait([connection], max(0, deadline - time.monotonic())):
            process.kill()
            failures[name] = f"not ready after {prepare_seconds:.0f} s"
    for name, (connection, process) in running.items():
        with suppress(ConnectionError):  # It has ended already.
            connection.send("go")
        process.join(turn_seconds)
        if process.exitcode is None:
            process.kill()
            process.join()
            failures.setdefault(name, f"not finished after {turn_seconds:.0f} s")
        elif process.exitcode:
            failures.setdefault(name, f"exit status {process.exitcode}")
    return failures


def _when_due(job: Callable[[Callable[[], None]], None], connection: Connection) -> None:
    def wait_for_turn() -> None:
        connection.send("ready")
        connection.recv()

    job(wait_for_turn)


def peak_host_megabytes() -> float:
    """Linux only. `getrusage` would report the parent's peak too."""
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1024


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(cells)} |")
