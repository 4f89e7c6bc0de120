"""Keep a model up to date: add intents to it, choose which rows to label next, and notice drift."""

import argparse
import logging
import tempfile
import time
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import pyarrow as pa

import textprep as tp
from benchmarks.harness import in_own_process, print_table
from benchmarks.labelled_data import draw, read
from benchmarks.ngrams_at_scale import run, write_rows

NEW_INTENTS = 7
ROUNDS = 3
ROWS_A_ROUND = 200
FILES = 200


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


def large_pool(data: Path, out: Path, _seeds: int) -> None:
    """Measure the memory of `select`. An n-gram model keeps the time short."""
    rows = read(data, "SST-2", "train")
    tp.train(draw(rows, 0, rows=2_000), out=out / "sst2", method="ngrams", overwrite=True, quiet=True)
    table = []
    for count in (100_000, 1_000_000):
        write_rows(rows.select(["text"]), count, out / "pool.parquet")
        arguments = [out / "sst2", out / "pool.parquet", "--count", 200, "--out", out / f"{count}.csv"]
        found = in_own_process(partial(run, "select", *arguments))
        table.append([f"{count:,}", f"{found['seconds']:.1f}", f"{found['megabytes']:.0f}"])
    print_table(["Rows in the pool", "Seconds", "Peak MB"], table)


def drift(data: Path, out: Path, _seeds: int) -> None:
    """Count the files that `predict` warns of. They are drawn from CLINC150's test and off-topic rows."""
    tp.train(read(data, "clinc150", "train"), out=out / "clinc", method="ngrams", overwrite=True, quiet=True)
    model = tp.load_model(out / "clinc")
    ordinary = read(data, "clinc150", "test")["text"].to_pylist()
    off_topic = read(data, "clinc150", "off-topic")["text"].to_pylist()
    generator = np.random.default_rng(0)
    heard = BufferingHandler(capacity=FILES * 10)
    logging.getLogger("textprep").addHandler(heard)

    def warned_files(rows: int, share: float) -> str:
        heard.flush()
        strange = round(rows * share)
        for _ in range(FILES):
            texts = [*generator.choice(ordinary, rows - strange), *generator.choice(off_topic, strange)]
            tp.predict(model, list(map(str, texts)), top_k=1, quiet=True)
        return str(sum("drifted" in record.getMessage() for record in heard.buffer))

    sizes = (20, 100, 1_000)
    table = [[f"{share:.0%}", *(warned_files(rows, share) for rows in sizes)] for share in (0, 0.1, 0.3)]
    print(f"Of {FILES} files, so many got the warning:")
    print_table(["Off-topic rows", *(f"{rows:,} rows a file" for rows in sizes)], table)


def main() -> None:
    parts = {"update": update, "select": selecting, "pool": large_pool, "drift": drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77, clinc150 and SST-2")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="keep the runs here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            parts[part](args.data, args.out or Path(folder), args.seeds)


if __name__ == "__main__":
    main()
