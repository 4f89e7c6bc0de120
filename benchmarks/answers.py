"""What a model's answers are good for: a promised error rate, explanations, and abstaining on small data."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import textprep as tp
from benchmarks.harness import print_table
from benchmarks.labelled_data import draw, read
from textprep.inference.explaining import word_spans

MAX_ERROR = 0.02
HALVINGS = 5


def trained(data: Path, name: str, out: Path) -> Path:
    dev = read(data, name, "dev") if (data / name / "dev.csv").exists() else None
    if not (out / name / "metrics.json").exists():
        tp.train(read(data, name, "train"), dev=dev, out=out / name, method="auto", resume=True)
    return out / name


def promise(data: Path, name: str, out: Path) -> list[str]:
    """Calibrate on a random half of the test file, and check on the other half."""
    model = tp.load_model(trained(data, name, out))
    test = read(data, name, "test")
    found = []
    for seed in range(HALVINGS):
        is_first = np.random.default_rng(seed).permutation(len(test)) < len(test) // 2
        with tempfile.TemporaryDirectory() as folder:
            tp.calibrate(model, test.filter(is_first), folder, quiet=True)
            found.append(
                tp.evaluate(folder, test.filter(~is_first), max_error=MAX_ERROR, quiet=True)["max_error"]
            )
    columns = [np.array([one[key] or 0 for one in found]) for key in ("answered", "error")]
    return [name, *(f"{x.mean():.1%} ({x.min():.1%} to {x.max():.1%})" for x in columns)]


def without(text: str, words: list[str]) -> str:
    for start, end in reversed(list(word_spans(text))):
        if text[start:end] in words:
            text = text[:start] + text[end:]
    return " ".join(text.split()) or "."


def explanations(data: Path, name: str, out: Path) -> list[str]:
    """Count the answers that change when two words are deleted."""
    model = tp.load_model(trained(data, name, out))
    texts = draw(read(data, name, "test"), 0, rows=300)["text"].to_pylist()
    answers = model.predict(texts, explain=2, top_k=1)
    generator = np.random.default_rng(0)
    distinct = [sorted({text[start:end] for start, end in word_spans(text)}) for text in texts]
    at_random = [generator.permutation(words)[:2].tolist() for words in distinct]
    changed = []
    for words in (answers["top_words"].to_pylist(), at_random):
        after = model.predict(list(map(without, texts, words)), top_k=1)["prediction"]
        changed.append(np.not_equal(after.to_pylist(), answers["prediction"].to_pylist()).mean())
    return [name, *(f"{share:.0%}" for share in changed)]


def small_data(data: Path, name: str, out: Path) -> list[str]:
    """Train on 30 rows for each of 20 random intents, and score those intents' test rows."""
    train = read(data, name, "train")
    intents = np.random.default_rng(0).choice(sorted(set(train["label"].to_pylist())), 20, replace=False)

    def of_intents(rows: pa.Table) -> pa.Table:
        return rows.filter(np.isin(rows["label"].to_pylist(), intents))

    run = out / f"{name}-small"
    metrics = tp.train(draw(of_intents(train), 0, per_class=30), out=run, method="auto", resume=True)
    test = of_intents(read(data, name, "test"))
    scores = tp.evaluate(run, test)
    unsure = tp.predict(run, test, abstain=0.05, top_k=1)["unsure"].to_numpy().mean()
    shares = [metrics["cross_validation"]["accuracy"], scores["accuracy"], unsure]
    return [name, *(f"{share:.1%}" for share in shares), f"{scores['calibration_error']:.3f}"]


PARTS = {
    "promise": (promise, ["Data", "Rows answered", "Wrong among them"]),
    "explanations": (explanations, ["Data", "The two top words", "Two random words"]),
    "small-data": (small_data, ["Data", "Estimate", "Test accuracy", "Unsure at 0.05", "Calibration error"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds banking77 and clinc150")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data-sets", nargs="+", default=["banking77", "clinc150"])
    parser.add_argument("--out", type=Path, help="keep the runs here, and use them again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            measure, header = PARTS[part]
            print_table(
                header, [measure(args.data, name, args.out or Path(folder)) for name in args.data_sets]
            )


if __name__ == "__main__":
    main()
