"""Train and predict with `--method ngrams` on millions of short texts. Each command has its own process."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import Figures, in_own_process, peak_host_megabytes, print_table
from textprep.sst2 import load_sst2


def write_rows(sst2: pa.Table, count: int, path: Path) -> None:
    """Each text is one of SST-2's and then a random word, so that texts and pairs of tokens seldom repeat."""
    generator = np.random.default_rng(0)
    words = pc.utf8_split_whitespace(sst2["text"]).combine_chunks().flatten()
    rows = sst2.take(generator.integers(len(sst2), size=count))
    endings = words.take(generator.integers(len(words), size=count))
    texts = pc.binary_join_element_wise(rows["text"].cast(pa.string()), endings.cast(pa.string()), " ")
    pq.write_table(
        rows.set_column(rows.column_names.index("text"), "text", texts), path, row_group_size=100_000
    )


def run(*arguments: object) -> Figures:
    start = time.perf_counter()
    from textprep.cli.main import main

    assert main([*map(str, arguments), "--quiet"]) == 0
    return {"seconds": time.perf_counter() - start, "megabytes": peak_host_megabytes()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--rows", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--predict-only", action="store_true", help="train only on the first number of rows")
    args = parser.parse_args()
    sst2 = load_sst2(args.sst2).train.select(["text", "label"])
    table = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in args.rows:
            data = folder / "rows.parquet"
            write_rows(sst2, count, data)
            commands = {
                "train": ["--train", data, "--out", folder / "run", "--overwrite", "--method", "ngrams"],
                "predict": [folder / "run", data, "--out", folder / "answers.parquet"],
            }
            if args.predict_only and table:
                del commands["train"]
            for command, arguments in commands.items():
                found = in_own_process(partial(run, command, *arguments))
                figures = [found["seconds"], count / found["seconds"], found["megabytes"]]
                table.append([command, f"{count:,}", *map(format, figures, [".1f", ",.0f", ",.0f"])])
    print_table(["Command", "Rows", "Seconds", "Rows a second", "Peak MB"], table)


if __name__ == "__main__":
    main()
