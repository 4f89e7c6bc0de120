"""Reading long reviews whole, beside cutting them at 256 tokens: accuracy, and time to train and to predict.

Both contenders are `--method few-shot` on the same draw of the training rows. The defaults are few rows and
one epoch, so that the run takes minutes on a CPU.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

import textprep as tp
from benchmarks.harness import Figures, in_own_process, interleave, print_table, timed
from benchmarks.labelled_data import draw, read
from textprep.config.topics import SENTENCE_MODEL

CONTENDERS = {"The first 256 tokens": {"max_length": 256}, "The whole text": {}}


def measure(rows: pa.Table, test: pa.Table, settings: dict[str, Any]) -> Figures:
    scores: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        # With dev rows, few-shot trains no second model to calibrate the first.
        train = partial(tp.train, rows, out=folder, method="few-shot", dev_fraction=0.1, quiet=True)
        training = timed(partial(train, **settings))
        model = tp.load_model(folder)
        predicting = timed(lambda: scores.update(tp.evaluate(model, test, quiet=True)))
    return {"accuracy": scores["accuracy"], "train": training["seconds"], "predict": predicting["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds long-reviews")
    parser.add_argument("--model", default=SENTENCE_MODEL)
    parser.add_argument("--rows", type=int, default=200, help="how many of the 400 training rows to draw")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    rows = draw(read(args.data, "long-reviews", "train"), seed=0, rows=args.rows)
    test = read(args.data, "long-reviews", "test")
    recipe = {"model": args.model, "num_epochs": args.epochs}
    contenders = {
        name: partial(in_own_process, partial(measure, rows, test, recipe | reading))
        for name, reading in CONTENDERS.items()
    }
    print_table(
        ["The model reads", "Accuracy", "Training, s", f"Predicting {len(test)} reviews, s"],
        [
            [name, f"{found['accuracy']:.1%}", f"{found['train']:.0f}", f"{found['predict']:.0f}"]
            for name, found in interleave(contenders, args.rounds).items()
        ],
    )


if __name__ == "__main__":
    main()
