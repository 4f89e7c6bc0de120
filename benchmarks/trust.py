"""Calibration and `--abstain` on whole data sets, and `audit` beside cleanlab (install it yourself)."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import textprep as tp
from benchmarks.labelled_data import read, with_wrong_labels
from benchmarks.small_data import embeddings

SHARE = 0.05


def calibration(data: Path, name: str, out: Path) -> None:
    dev = read(data, name, "dev") if (data / name / "dev.csv").exists() else None
    test = read(data, name, "test")
    scores = tp.train(read(data, name, "train"), dev=dev, test=test, out=out, method="auto", resume=True)[
        "test"
    ]
    print(f"{name}: accuracy {scores['accuracy']:.2%}, calibration error {scores['calibration_error']:.4f}")
    for split in ("test", "off-topic") if (data / name / "off-topic.csv").exists() else ():
        unsure = tp.predict(out, read(data, name, split), abstain=SHARE, top_k=1)["unsure"].to_numpy()
        print(f"{name}: {unsure.mean():.1%} of {split}.csv is unsure at {SHARE}")


def wrong_labels(data: Path) -> None:
    from cleanlab.rank import get_label_quality_scores

    rows, changed = with_wrong_labels(read(data, "banking77", "train"), SHARE, seed=0)
    labels = np.unique(rows["label"].to_pylist(), return_inverse=True)[1]

    start = time.perf_counter()
    lines = tp.audit(rows)["line"].to_numpy()
    print(f"audit: {len(rows):,} rows in {time.perf_counter() - start:.0f} s")
    rankings = {"audit": lines - 1}
    [features] = embeddings(rows["text"].to_pylist())
    for c in (1, 10, 100):
        probabilities = cross_val_predict(
            LogisticRegression(C=c, max_iter=300), features, labels, method="predict_proba"
        )
        rankings[f"cleanlab, C={c}"] = get_label_quality_scores(labels, probabilities).argsort()
    for name, ranking in rankings.items():
        print(f"{name}: {np.isin(ranking[: len(changed)], changed).mean():.1%} of the changed labels")


def main() -> None:
    parts = ["banking77", "clinc150", "audit"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77 and clinc150")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--out", type=Path, help="keep the runs here, and resume them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            if part == "audit":
                wrong_labels(args.data)
            else:
                calibration(args.data, part, (args.out or Path(folder)) / part)


if __name__ == "__main__":
    main()
