"""Accuracy without any labels, and what `--drop-suspects` gains on another model's labels.

The descriptions are only the labels' names. The other model is a stand-in for a costly classifier: an n-gram
model that has learnt from 15 rows of each class, so its mistakes are systematic.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import textprep as tp
from benchmarks.labelled_data import draw, read

HELD_OUT_ROWS = 2000
TEACHERS_ROWS_A_CLASS = 15


def splits(data: Path, name: str, *, held_out: bool) -> tuple[pa.Table, pa.Table]:
    rows = read(data, name, "train")
    if not held_out:
        return rows, read(data, name, "test")
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    return rows[HELD_OUT_ROWS:], rows[:HELD_OUT_ROWS]


def train(rows: pa.Table, test: pa.Table, **settings: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return tp.train(rows, test=test, out=folder, quiet=True, **settings)


def without_labels(name: str, rows: pa.Table, test: pa.Table) -> None:
    names = pa.table({"label": rows["label"].unique()})
    scores = train(rows.select(["text"]), test, label_descriptions=names)["test"]
    print(f"{name}, from the names alone: {scores['accuracy']:.2%} of {scores['rows']:,} rows", flush=True)


def from_a_log(rows: pa.Table, test: pa.Table, args: argparse.Namespace) -> None:
    taught = draw(rows, args.seed, per_class=TEACHERS_ROWS_A_CLASS)
    others = rows.filter(~np.isin(rows["text"].to_pylist(), taught["text"].to_pylist()))
    clean = draw(others, args.seed, rows=args.rows)
    with tempfile.TemporaryDirectory() as teacher:
        tp.train(taught, out=teacher, method="ngrams", dev_fraction=0, quiet=True)
        answers = tp.predict(teacher, clean["text"].to_pylist(), top_k=1, quiet=True)["prediction"]
    print(
        f"The teacher is right on {np.mean(np.array(answers) == np.array(clean['label'])):.1%} of the rows."
    )
    logs = {"teacher": tp.assign(clean, label=answers), "true": clean}
    # With dev rows, few-shot needs no second model to calibrate it.
    recipe = {"method": args.method, "seed": args.seed, "dev_fraction": 0.1}
    for labels in args.labels:
        kept, dropped = (train(logs[labels], test, drop_suspects=drops, **recipe) for drops in (False, True))
        print(
            f"{args.method}, {len(clean):,} rows, {labels} labels: {kept['test']['accuracy']:.2%}, and "
            f"{dropped['test']['accuracy']:.2%} without {dropped['suspects']['rows']:,} suspects",
            flush=True,
        )


def main() -> None:
    parts = ["banking77", "clinc150", "log"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77 and clinc150")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--held-out", action="store_true", help="score training rows, and no test file")
    parser.add_argument("--method", choices=["ngrams", "few-shot"], default="ngrams", help="for the log")
    parser.add_argument("--rows", type=int, default=4000, help="in the log")
    parser.add_argument("--labels", nargs="+", choices=["teacher", "true"], default=["teacher", "true"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for part in args.parts:
        if part == "log":
            from_a_log(*splits(args.data, "banking77", held_out=args.held_out), args)
        else:
            without_labels(part, *splits(args.data, part, held_out=args.held_out))


if __name__ == "__main__":
    main()
