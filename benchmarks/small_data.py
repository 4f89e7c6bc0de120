"""`--method auto` with no other flag, beside scikit-learn on TF-IDF and on frozen sentence embeddings.

Each baseline's C, and for several labels its threshold, is chosen on dev rows. Only GoEmotions has a dev file
that textprep is given too; elsewhere the baselines' dev rows are training rows outside the draw.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

import textprep as tp
from benchmarks.harness import print_table
from benchmarks.labelled_data import draw, read
from textprep.config.topics import SENTENCE_MODEL

DEV_ROWS = 1000
CASES: dict[str, tuple[str, dict[str, int]]] = {
    "banking77-5": ("banking77", {"per_class": 5}),
    "banking77-20": ("banking77", {"per_class": 20}),
    "clinc150-5": ("clinc150", {"per_class": 5}),
    "clinc150-20": ("clinc150", {"per_class": 20}),
    "sst2-200": ("SST-2", {"rows": 200}),
    "sst2-2000": ("SST-2", {"rows": 2000}),
    "goemotions-2000": ("goemotions", {"rows": 2000}),
    "goemotions-12000": ("goemotions", {"rows": 12_000}),
}
Texts = list[str]


def ngram_features(*splits: Texts) -> list[Any]:
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit(splits[0])
    return [vectorizer.transform(texts).astype(np.float32) for texts in splits]


@torch.no_grad()
def embeddings(*splits: Texts) -> list[np.ndarray]:
    tokenizer, encoder = tp.load_tokenizer(SENTENCE_MODEL), tp.load_encoder(SENTENCE_MODEL, "mean")

    def embed(texts: Texts) -> torch.Tensor:
        return encoder(*tp.pad(tp.encode(texts, tokenizer, max_length=256), tokenizer.pad_id))

    parts = (torch.cat([embed(texts[n : n + 64]) for n in range(0, len(texts), 64)]) for texts in splits)
    return [torch.nn.functional.normalize(part).numpy() for part in parts]


def baseline(features: Callable[..., list[Any]], *splits: pa.Table, several: bool) -> float:
    """Micro F1, which for one label a row is accuracy."""
    train, dev, test = features(*(table["text"].to_pylist() for table in splits))
    labels: list[Any] = [table["label"].to_pylist() for table in splits]
    if several:
        sets = [[cell.split("|") for cell in cells] for cells in labels]
        labels = list(map(MultiLabelBinarizer().fit(sets[0]).transform, sets))

    def score(model: Any, threshold: float, rows: Any, truth: Any) -> float:
        return f1_score(
            truth, model.predict_proba(rows) > threshold if several else model.predict(rows), average="micro"
        )

    wrap = OneVsRestClassifier if several else lambda model: model
    models = [wrap(LogisticRegression(C=c, max_iter=300)).fit(train, labels[0]) for c in (1, 10, 100)]
    choices = [(model, cut) for model in models for cut in (np.arange(0.1, 0.55, 0.05) if several else [0.5])]
    return score(*max(choices, key=lambda choice: score(*choice, dev, labels[1])), test, labels[2])


def measure(data: Path, case: str, out: Path) -> list[str]:
    name, size = CASES[case]
    whole, test, several = read(data, name, "train"), read(data, name, "test"), name == "goemotions"
    train = draw(whole, 0, **size)
    unused = whole.filter(~np.isin(whole["text"].to_pylist(), train["text"].to_pylist()))
    dev = draw(read(data, name, "dev") if several else unused, 0, rows=DEV_ROWS)
    metrics = tp.train(
        train, dev=dev if several else None, test=test, out=out / case, method="auto", resume=True
    )
    settings = json.loads((out / case / "settings.json").read_text())
    scores = [
        baseline(features, train, dev, test, several=several) for features in (ngram_features, embeddings)
    ]
    scores.append(metrics["test"]["micro_f1" if several else "accuracy"])
    row = [case, *(f"{100 * score:.1f}" for score in scores), f"{settings['method']}, {settings['model']}"]
    print(*row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder that holds SST-2, banking77, clinc150 and goemotions"
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, help="keep the runs here, and resume them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(args.data, case, args.out or Path(folder)) for case in args.cases]
    print_table(["Rows", "TF-IDF", "Frozen embeddings", "auto", "Its choice"], rows)


if __name__ == "__main__":
    main()
