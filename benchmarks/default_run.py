"""A whole `textprep train --method few-shot` command, beside the same command of another checkout.

Each command has one thread, and its time is the process's CPU time. A seed draws the rows, and seeds the run.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.harness import OURS, Figures, print_table
from benchmarks.labelled_data import draw, read, with_wrong_labels
from textprep.tasks.metrics import calibration_error

ABSTAIN = 0.1
HEADER = ["Rows", "Code", "CPU seconds", "Speed-up", "Score", "By seed", "Calibration error", "Unsure"]


class Case(NamedTuple):
    data: str
    per_class: int | None = None
    wrong_share: float = 0.0


CASES = {
    "banking77-20": Case("banking77", 20),
    "banking77-20-wrong": Case("banking77", 20, 0.1),
    "clinc150-20": Case("clinc150", 20),
    "banking77": Case("banking77"),
    "banking77-wrong": Case("banking77", wrong_share=0.1),
    "clinc150": Case("clinc150"),
    "goemotions": Case("goemotions"),
}


def run_command(checkout: Path, *words: object) -> float:
    """Run a checkout's own textprep, and return its CPU time."""
    before = os.times()
    subprocess.run(
        [sys.executable, "-m", "textprep", *map(str, words), "--quiet"],
        cwd=checkout,
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(checkout)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def measure(checkout: Path, data: Path, case: Case, seed: int, folder: Path) -> Figures:
    """Train and score one model. A folder that holds the time already is only scored again."""
    stored = folder / "figures.json"
    answers = folder / "answers.parquet"
    if not stored.exists():
        rows = draw(read(data, case.data, "train"), seed, per_class=case.per_class)
        if case.wrong_share:
            rows = with_wrong_labels(rows, case.wrong_share, seed)[0]
        folder.mkdir(parents=True, exist_ok=True)
        pa.csv.write_csv(rows, folder / "train.csv")
        pa.csv.write_csv(read(data, case.data, "test"), folder / "test.csv")
        run = folder / "run"
        recipe = ["--method", "few-shot", "--precision", "fp32", "--seed", seed, "--overwrite"]
        seconds = run_command(checkout, "train", "--train", folder / "train.csv", "--out", run, *recipe)
        run_command(checkout, "predict", run, folder / "test.csv", "--out", answers, "--abstain", ABSTAIN)
        stored.write_text(json.dumps({"seconds": seconds}))
    return json.loads(stored.read_text()) | scores_of(pa.parquet.read_table(answers))


def scores_of(answers: pa.Table) -> Figures:
    """Score the answers by accuracy, or by micro F1 if a row may have several labels."""
    truth, predicted = answers["label"].to_pylist(), answers["prediction"].to_pylist()
    figures = {"unsure": np.mean(answers["unsure"].to_numpy())}
    if pa.types.is_nested(answers["prediction"].type):
        truth = [cell.split("|") for cell in truth]
        marks = MultiLabelBinarizer().fit(truth + predicted).transform
        return figures | {"score": f1_score(marks(truth), marks(predicted), average="micro")}
    is_right = np.array(truth) == np.array(predicted)
    probabilities = [
        answers[name].to_numpy() for name in answers.column_names if name.startswith("probability_")
    ]
    error = calibration_error(np.max(probabilities, axis=0), is_right)
    return figures | {"score": is_right.mean(), "calibration_error": error}


def table_row(runs: list[Figures], others: list[Figures]) -> list[str]:
    """Give the means of one checkout's runs, and their speed-up over the other checkout's."""
    mean = {name: statistics.mean(run[name] for run in runs) for name in runs[0]}
    return [
        f"{mean['seconds']:,.0f}",
        f"{statistics.mean(run['seconds'] for run in others) / mean['seconds']:.2f}x",
        f"{100 * mean['score']:.2f}",
        ", ".join(f"{100 * run['score']:.1f}" for run in runs),
        f"{mean['calibration_error']:.3f}" if "calibration_error" in mean else "",
        f"{mean['unsure']:.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77, clinc150 and goemotions")
    parser.add_argument("--against", type=Path, required=True, help="a checkout of another commit")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="keep the runs here, and skip those that are finished")
    args = parser.parse_args()
    checkouts = {"other": args.against.resolve(), OURS: Path(__file__).resolve().parents[1]}
    table = []
    with tempfile.TemporaryDirectory() as scratch:
        out = (args.out or Path(scratch)).resolve()
        for name in args.cases:
            runs: dict[str, list[Figures]] = {code: [] for code in checkouts}
            for seed, (code, checkout) in itertools.product(args.seeds, checkouts.items()):
                folder = out / name / str(seed) / code
                runs[code].append(measure(checkout, args.data, CASES[name], seed, folder))
            table += [[name, code, *table_row(runs[code], runs["other"])] for code in checkouts]
    print_table(HEADER, table)


if __name__ == "__main__":
    main()
