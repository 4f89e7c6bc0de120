"""An n-gram model in front of an encoder, beside that encoder alone: rows a second, and accuracy.

The n-gram model is calibrated on the encoder's answers for texts that neither has learnt from. Those texts
also choose `max_error`, and no label of theirs is read. The test rows serve only for the figures. Models are
trained once into --models, and every model is loaded before the clock starts.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import textprep as tp
from benchmarks.harness import Figures, interleave, print_table
from benchmarks.labelled_data import read
from textprep.sst2 import LABELS

# The strictest limit is taken at which the encoder gets no more than this share of the calibration texts.
BUDGETS = {"SST-2": 0.5, "banking77": 0.2}
LIMITS = np.arange(1, 101) / 200
HELD_OUT_ROWS = 1500
# The recipe of examples/sst2.py --quick.
QUICK = {"batch_size": 32, "learning_rate": 1e-4, "freeze_layers": 6, "max_steps": 200, "num_epochs": 5}
ENCODERS = {"SST-2": {"model": "FacebookAI/roberta-base", **QUICK}, "banking77": {"method": "few-shot"}}


class Splits(NamedTuple):
    train: pa.Table
    calibration: pa.Table  # Only texts.
    test: pa.Table


def splits(data: Path, name: str) -> Splits:
    """SST-2 is calibrated on GLUE's sentences without labels, and Banking77 on some of its training texts."""
    train, test = read(data, name, "train"), read(data, name, "test")
    if name == "SST-2":
        lines = (data / name / "test.tsv").read_text(encoding="utf-8").splitlines()[1:]
        train, test = (
            tp.assign(rows, label=[LABELS[int(label)] for label in rows["label"].to_pylist()])
            for rows in (train, test)
        )
        return Splits(train, pa.table({"text": [line.split("\t")[1] for line in lines]}), test)
    order = np.random.default_rng(0).permutation(len(train))
    held_out, kept = np.sort(order[:HELD_OUT_ROWS]), np.sort(order[HELD_OUT_ROWS:])
    return Splits(train.take(kept), train.take(held_out).select(["text"]), test)


def prepare(name: str, rows: Splits, folder: Path) -> None:
    """Train and calibrate whatever the folder lacks."""
    for run, settings in {"encoder": ENCODERS[name], "ngrams": {"method": "ngrams"}}.items():
        if not (folder / run / "metrics.json").exists():
            tp.train(rows.train, out=folder / run, dev_fraction=0, resume=True, **settings)
    if not (folder / "calibrated" / "config.json").exists():
        answers = tp.predict(folder / "encoder", rows.calibration, top_k=1)
        tp.calibrate(folder / "ngrams", answers, folder / "calibrated", label_column="prediction")


def measure(
    name: str, rows: Splits, folder: Path, rounds: int, clock: Callable[[], float]
) -> list[list[str]]:
    encoder, ngrams = tp.load_model(folder / "encoder"), tp.load_model(folder / "calibrated")
    max_error = next(
        limit
        for limit in LIMITS.tolist()
        if ngrams.predict(rows.calibration, max_error=limit)["unsure"].to_numpy().mean() <= BUDGETS[name]
    )
    texts, truth = rows.test["text"].to_pylist(), rows.test["label"].to_numpy()
    cascade = f"Cascade, `max_error={max_error:g}`"
    contenders = {
        "Encoder": lambda texts: encoder.predict(texts, top_k=1),
        "N-grams": lambda texts: ngrams.predict(texts, top_k=1),
        cascade: lambda texts: ngrams.predict(texts, top_k=1, max_error=max_error, fallback=encoder),
    }
    answers = {}

    def timer(contender: str) -> Callable[[], Figures]:
        def run() -> Figures:
            start = clock()
            answers[contender] = contenders[contender](texts)
            return {"seconds": clock() - start}

        contenders[contender](rows.calibration["text"][:32].to_pylist())  # A first call sets up the kernels.
        return run

    results = interleave({contender: timer(contender) for contender in contenders}, rounds)
    local_shares = {"Encoder": 0, "N-grams": 1, cascade: 1 - answers[cascade]["unsure"].to_numpy().mean()}
    return [
        [
            name,
            contender,
            f"{local_shares[contender]:.1%}",
            f"{len(texts) / result['seconds']:,.1f}",
            f"{results['Encoder']['seconds'] / result['seconds']:,.2f}×",
            f"{np.mean(answers[contender]['prediction'].to_numpy() == truth):.2%}",
        ]
        for contender, result in results.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds SST-2 and banking77")
    parser.add_argument(
        "--models",
        type=Path,
        required=True,
        help="keep the runs here, and reuse them; SST-2/encoder may be any run of examples/sst2.py",
    )
    parser.add_argument("--parts", nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, as on a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    table = []
    for name in args.parts:
        rows = splits(args.data, name)
        prepare(name, rows, args.models / name)
        table += measure(name, rows, args.models / name, args.rounds, clock)
    print_table(["Data", "Contender", "Answered by n-grams", "Rows a second", "Speed-up", "Accuracy"], table)


if __name__ == "__main__":
    main()
