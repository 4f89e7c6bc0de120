"""`--method few-shot` beside SetFit, on Banking77 with 10 rows a class. SetFit is not among the extras.

SetFit has its paper's recipe: 20 pairs of each kind for a row, one epoch in batches of 16, a rate of 2e-5,
and logistic regression. Times run from the model's name to a trained model, each in a process of its own.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import textprep as tp
from benchmarks.harness import Figures, in_own_process, print_table
from benchmarks.labelled_data import draw, read
from textprep.config.topics import SENTENCE_MODEL

Classify = Callable[[list[str]], list[str]]


def train_textprep(rows: pa.Table, model: str, folder: str) -> Classify:
    tp.train(rows, out=folder, method="few-shot", model=model, quiet=True)
    return lambda texts: tp.predict(folder, texts, top_k=1, quiet=True)["prediction"].to_pylist()


def train_setfit(rows: pa.Table, model: str, folder: str) -> Classify:
    import datasets
    import setfit

    classifier = setfit.SetFitModel.from_pretrained(model)
    recipe = setfit.TrainingArguments(folder, num_iterations=20, save_strategy="no", report_to="none")
    setfit.Trainer(classifier, recipe, train_dataset=datasets.Dataset(rows)).train()
    return classifier.predict


CONTENDERS = {"textprep": train_textprep, "SetFit": train_setfit}


def measure(name: str, model: str, data: Path, seed: int) -> Figures:
    rows, test = draw(read(data, "banking77", "train"), seed, per_class=10), read(data, "banking77", "test")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        classify = CONTENDERS[name](rows, model, folder)
        seconds = time.perf_counter() - start
        right = np.array(classify(test["text"].to_pylist())) == test["label"].to_pylist()
    print(f"{name}, draw {seed}: {right.mean():.2%} in {seconds:.0f} s", flush=True)
    return {"accuracy": right.mean(), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77")
    parser.add_argument("--model", default=SENTENCE_MODEL)
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    runs = [
        {
            name: in_own_process(partial(measure, name, args.model, args.data, seed))
            for name in args.contenders
        }
        for seed in args.draws
    ]
    means = {
        name: [statistics.mean(run[name][figure] for run in runs) for figure in ("accuracy", "seconds")]
        for name in args.contenders
    }
    rows = [[name, f"{accuracy:.1%}", f"{seconds:,.0f}"] for name, (accuracy, seconds) in means.items()]
    print_table(["Contender", "Mean accuracy", "Seconds"], rows)


if __name__ == "__main__":
    main()
