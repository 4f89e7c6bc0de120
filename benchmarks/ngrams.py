"""`--method ngrams` beside fastText (install it yourself) and scikit-learn's TF-IDF pipeline.

Every contender runs on one thread. fastText's settings and scikit-learn's C are chosen on dev rows.
The film reviews are cut into passages of 40 words, and each passage has its review's label.
"""

import argparse
import itertools
import json
import re
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import textprep as tp
from benchmarks.harness import Figures, interleave, print_table, timed
from benchmarks.labelled_data import read

DATA_SETS = ["SST-2", "banking77", "clinc150", "goemotions", "long-reviews"]
PASSAGE_WORDS = 40
FASTTEXT_GRID = [
    {"lr": rate, "epoch": epochs, "wordNgrams": 2, "minn": shortest, "maxn": longest}
    for (rate, epochs), (shortest, longest) in itertools.product(
        [(0.1, 5), (0.5, 25), (1.0, 50)], [(0, 0), (3, 5)]
    )
]
Labels = list[list[str]]


class FastText:
    def __init__(self, rows: pa.Table, settings: dict[str, Any], is_multi_label: bool) -> None:
        import fasttext

        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))  # It does not shuffle for itself.
        marks = [" ".join(f"__label__{name}" for name in names) for names in labels_of(rows)]
        loss = "ova" if is_multi_label else "softmax"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.txt")
            path.write_text("".join(map("{} {}\n".format, marks, self.inputs(rows))), encoding="utf-8")
            fixed = {"loss": loss, "bucket": 500_000, "thread": 1, "verbose": 0}
            self.model = fasttext.train_supervised(str(path), **settings, **fixed)
        self.is_multi_label = is_multi_label

    @staticmethod
    def inputs(rows: pa.Table) -> list[str]:
        """Its tutorial's cleaning, which is not timed."""
        return [" ".join(re.findall(r"\w+|[^\w\s]", text.lower())) for text in rows["text"].to_pylist()]

    def run(self, texts: list[str], threshold: float = 0.5) -> Any:
        return self.model.predict(texts, **({"k": -1, "threshold": threshold} if self.is_multi_label else {}))

    def predict(self, rows: pa.Table, threshold: float) -> Labels:
        found = self.run(self.inputs(rows), threshold)[0]
        return [[mark.removeprefix("__label__") for mark in marks] for marks in found]


class TfIdf:
    def __init__(self, rows: pa.Table, settings: dict[str, Any], is_multi_label: bool) -> None:
        self.binarizer = MultiLabelBinarizer().fit(labels_of(rows)) if is_multi_label else None
        classifier = LinearSVC(**settings)
        self.model = make_pipeline(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            OneVsRestClassifier(classifier) if is_multi_label else classifier,
        )
        targets = self.binarizer.transform(labels_of(rows)) if self.binarizer else rows["label"].to_pylist()
        self.model.fit(self.inputs(rows), targets)

    @staticmethod
    def inputs(rows: pa.Table) -> list[str]:
        return rows["text"].to_pylist()

    def run(self, texts: list[str]) -> Any:
        return self.model.predict(texts)

    def predict(self, rows: pa.Table, threshold: float) -> Labels:
        if self.binarizer is None:
            return [[label] for label in self.run(self.inputs(rows))]
        margins = self.model.decision_function(self.inputs(rows))
        return list(map(list, self.binarizer.inverse_transform(margins > 2 * threshold - 1)))


def rows_of(data: Path, name: str, split: str) -> pa.Table:
    rows = read(data, name, split)
    return as_passages(rows) if name == "long-reviews" else rows


def as_passages(rows: pa.Table) -> pa.Table:
    passages = []
    for row in rows.to_pylist():
        words = row["text"].split()
        for end in range(PASSAGE_WORDS, len(words) + 1, PASSAGE_WORDS):
            passages.append(row | {"text": " ".join(words[end - PASSAGE_WORDS : end])})
    return pa.Table.from_pylist(passages)


def labels_of(rows: pa.Table) -> Labels:
    return [cell.split("|") for cell in rows["label"].to_pylist()]


def micro_f1(rows: pa.Table, predicted: Labels) -> float:
    """With one label a row, this equals the accuracy."""
    binarizer = MultiLabelBinarizer().fit([*labels_of(rows), *predicted])
    return f1_score(binarizer.transform(labels_of(rows)), binarizer.transform(predicted), average="micro")


def tuned(peer: Any, grid: list[dict[str, Any]], data: Path, name: str) -> tuple[dict[str, Any], float]:
    """Choose a peer's settings and threshold on the dev file, or else on a tenth of the training rows."""
    train = read(data, name, "train")
    if (data / name / "dev.csv").exists():
        dev = read(data, name, "dev")
    else:
        is_dev = np.random.default_rng(0).random(len(train)) < 0.1
        train, dev = train.filter(~is_dev), train.filter(is_dev)
    if name == "long-reviews":  # Only now, so that no review has passages on both sides.
        train, dev = as_passages(train), as_passages(dev)
    is_multi_label = name == "goemotions"
    results = []
    for settings in grid:
        model = peer(train, settings, is_multi_label)
        for threshold in (0.1, 0.2, 0.3, 0.4, 0.5) if is_multi_label else (0.5,):
            results.append((micro_f1(dev, model.predict(dev, threshold)), settings, threshold))
    return max(results, key=lambda result: result[0])[1:]


def timed_on_new_texts(folder: Path, earlier_texts: list[str], texts: list[str]) -> Figures:
    """A model remembers words, so each round loads it afresh, and lets it work on other rows first."""
    model = tp.load_model(folder)
    # These are too many to be remembered, and enough to make it load tokie, which it does only once.
    model.predict([" ".join(map(str, range(200_000)))])
    model.predict(earlier_texts, top_k=1)
    return timed(partial(model.predict, texts, top_k=1))


def measure(data: Path, name: str, out: Path, kept: Path, rounds: int) -> list[list[str]]:
    train = rows_of(data, name, "train")
    test = rows_of(data, name, "test")
    shuffled = train.take(np.random.default_rng(0).permutation(len(train)))
    timed_rows = shuffled[: min(10_000, len(train) // 2)]
    texts = timed_rows["text"].to_pylist()
    earlier_texts = shuffled["text"][len(texts) :].to_pylist()
    scores = {}
    seconds = {}
    predictors = {}
    for contender, settings in {"textprep": {}, "textprep, no dev rows": {"dev_fraction": 0}}.items():
        folder = out / f"{name}-{len(scores)}"
        seconds[contender] = timed(
            partial(tp.train, train, out=folder, method="ngrams", quiet=True, **settings)
        )
        model = tp.load_model(folder)
        answers = model.predict(test)["prediction"].to_pylist()
        scores[contender] = micro_f1(test, [x if isinstance(x, list) else [x] for x in answers])
        predictors[contender] = partial(timed_on_new_texts, folder, earlier_texts, texts)
    size = sum(path.stat().st_size for path in (folder / "model").iterdir())
    print(f"{name}: textprep's model folder has {size / 1e6:.0f} MB.")
    peers = {
        "fastText": (FastText, FASTTEXT_GRID),
        "scikit-learn": (TfIdf, [{"C": c} for c in (0.1, 0.3, 1, 3)]),
    }
    choices = {}
    for contender, (peer, grid) in peers.items():
        path = kept / f"{name}-{contender}.json"
        if not path.exists():
            path.write_text(json.dumps(tuned(peer, grid, data, name)))
        choices[contender] = peer, *json.loads(path.read_text())
    _, settings, threshold = choices["fastText"]
    if settings["maxn"]:  # Character n-grams slow it down, so it also runs without them.
        choices["fastText, words only"] = FastText, settings | {"minn": 0, "maxn": 0}, threshold
    for contender, (peer, settings, threshold) in choices.items():
        print(f"{name}: {contender} has {settings}.", flush=True)
        start = time.perf_counter()
        fitted = peer(train, settings, name == "goemotions")
        seconds[contender] = {"seconds": time.perf_counter() - start}
        scores[contender] = micro_f1(test, fitted.predict(test, threshold))
        predictors[contender] = partial(timed, partial(fitted.run, fitted.inputs(timed_rows)))
    times = interleave(predictors, rounds)
    return [
        [
            name,
            contender,
            f"{score:.2%}",
            f"{seconds[contender]['seconds']:.1f}",
            f"{len(timed_rows) / times[contender]['seconds']:,.0f}",
            f"{times['fastText']['seconds'] / times[contender]['seconds']:.2f}×",
        ]
        for contender, score in scores.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the data sets")
    parser.add_argument("--data-sets", nargs="+", choices=DATA_SETS, default=DATA_SETS)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' settings for later runs")
    args = parser.parse_args()
    pa.set_cpu_count(1)
    rows = []
    with tempfile.TemporaryDirectory() as out:
        kept = args.keep or Path(out)
        kept.mkdir(parents=True, exist_ok=True)
        for name in args.data_sets:
            rows += measure(args.data, name, Path(out), kept, args.rounds)
    print_table(["Data", "Contender", "Score", "Training, s", "Rows a second", "Against fastText"], rows)


if __name__ == "__main__":
    main()
