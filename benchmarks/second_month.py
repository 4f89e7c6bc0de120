"""Keep a model of Banking77 up to date: add intents to it, and choose which rows to label next."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import textprep as tp
from benchmarks.harness import print_table
from benchmarks.labelled_data import draw, read

NEW_INTENTS = 7
ROUNDS = 3
ROWS_A_ROUND = 200


def update(data: Path, out: Path, _seeds: int) -> None:
    rows = read(data, "banking77", "train")
    test = read(data, "banking77", "test")
    added = np.random.default_rng(0).choice(
        sorted(set(rows["label"].to_pylist())), NEW_INTENTS, replace=False
    )
    is_new = np.isin(rows["label"].to_pylist(), added)
    tp.train(rows.filter(~is_new), out=out / "seventy", method="auto", resume=True)
    table = []
    runs = {
        "Training afresh": ("banking77", {"method": "auto"}),
        "Updating": ("updated", {"model": out / "seventy"}),
    }
    for name, (folder, settings) in runs.items():
        start = time.perf_counter()
        tp.train(rows, out=out / folder, overwrite=True, **settings)
        seconds = time.perf_counter() - start
        answers = tp.predict(out / folder, test, top_k=1)
        is_right = np.equal(answers["prediction"].to_pylist(), test["label"].to_pylist())
        is_added = np.isin(test["label"].to_pylist(), added)
        shares = (is_right.mean(), is_right[~is_added].mean(), is_right[is_added].mean())
        table.append([name, *(f"{share:.1%}" for share in shares), f"{seconds:.0f}"])
    print_table(["Run", "Accuracy", "On the 70 old intents", "On the 7 new intents", "Seconds"], table)


def selecting(data: Path, out: Path, seeds: int) -> None:
    rows = read(data, "banking77", "train")
    rows = tp.assign(rows, number=np.arange(len(rows)))
    test = read(data, "banking77", "test")

    def trained(numbers: np.ndarray, seed: int) -> Path:
        labelled = rows.take(numbers).select(["text", "label"])
        tp.train(labelled, out=out / "round", method="few-shot", seed=seed, overwrite=True, quiet=True)
        return out / "round"

    accuracies = []
    for seed in range(seeds):
        first = draw(rows, seed, per_class=3)["number"].to_numpy()
        others = np.random.default_rng(seed).permutation(np.setdiff1d(rows["number"], first))
        at_random = np.append(first, others[: ROUNDS * ROWS_A_ROUND])
        chosen = first
        for _ in range(ROUNDS):
            pool: pa.Table = rows.drop_columns("label")
            found = tp.select(trained(chosen, seed), pool, count=ROWS_A_ROUND, seed=seed, quiet=True)
            chosen = np.append(chosen, found["number"])
        accuracies.append(
            [tp.evaluate(trained(x, seed), test, quiet=True)["accuracy"] for x in (at_random, chosen)]
        )
        print(
            f"Seed {seed}: {accuracies[-1][0]:.2%} at random, and {accuracies[-1][1]:.2%} with select.",
            flush=True,
        )
    print_table(["At random", "With select"], [[f"{mean:.2%}" for mean in np.mean(accuracies, axis=0)]])


def main() -> None:
    parts = {"update": update, "select": selecting}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="keep the runs here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            parts[part](args.data, args.out or Path(folder), args.seeds)


if __name__ == "__main__":
    main()
