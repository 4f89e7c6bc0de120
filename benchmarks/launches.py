"""The operators that a training step launches on a GPU, and the times that it waits for one, beside Trainer.

It runs on the tests' CUDA emulator, and needs no GPU and no download. The model has roberta-base's depth, and
is narrow, because no count depends on the width. A count is not a speed.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from benchmarks import training
from benchmarks.gpu.parts import CASES, Case
from benchmarks.harness import in_own_process, print_table
from tests import emulator

SIZES = training.TINY | {"num_hidden_layers": training.BASE["num_hidden_layers"]}
CARDS = {"H100": "bf16", "T4": "fp16"}
CONTENDERS = {"Trainer": partial(training.trainer, sampling="random"), "textprep": training.ours}
# The counted steps come after a warm-up. Both contenders still prepare later batches during the last of them.
COUNTED_STEPS, ALL_STEPS = range(5, 15), 20


class Counts(NamedTuple):
    launches: float  # The mean of a step, in all threads.
    usual_waits: float
    most_waits: int  # textprep waits for the loss when it logs, which it does every ten steps.


def count(contender: Callable[..., None], folder: Path, precision: str, case: Case) -> Counts:
    """Train for some steps and count. The process must have been started on the emulator."""
    from tests.emulator import runtime

    totals = {}
    setup = training.Setup(folder, "cuda", precision, case.batch_size, ALL_STEPS)
    rows = training.make_rows(case.batch_size * ALL_STEPS, case.tokens)
    contender(setup, rows, lambda step: totals.update({step: runtime.counts()}))
    steps = [totals[step] - totals[step - 1] for step in COUNTED_STEPS]
    waits = [step["waits"] for step in steps]
    return Counts(mean(step["launches"] for step in steps), median(waits), max(waits))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["32-short", "256-short", "32-long"])
    parser.add_argument("--card", choices=CARDS, default="H100", help="an H100 trains in bf16, a T4 in fp16")
    args = parser.parse_args()
    if obstacle := emulator.obstacle():
        parser.error(obstacle)
    os.environ.update(emulator.environment(args.card))
    table = []
    with tempfile.TemporaryDirectory() as folder:
        training.save_model(Path(folder), SIZES)
        for name in args.cases:
            counts = {
                who: in_own_process(partial(count, contender, Path(folder), CARDS[args.card], CASES[name]))
                for who, contender in CONTENDERS.items()
            }
            for who, (launches, usual, most) in counts.items():
                ratio = launches / counts["Trainer"].launches
                table.append([name, who, f"{launches:,.0f}", f"{ratio:.2f}×", f"{usual:g}", str(most)])
    print_table(["Case", "Contender", "Launches", "Ratio", "Waits in most steps", "Most waits"], table)


if __name__ == "__main__":
    main()
