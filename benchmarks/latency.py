"""One text at a time on a CPU: a kept model beside a loaded `pipeline`, and its memory over many calls."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import psutil
import torch
import transformers

import textprep as tp
from benchmarks.harness import interleave, print_table, timed
from textprep.sst2 import load_sst2

MODELS = ["FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"]
BASELINE = "`pipeline`"


def save_classifier(name: str, folder: Path) -> None:
    """The real encoder under a random head, which takes as long as a trained one."""
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(name).save_pretrained(folder)
    tp.load_tokenizer(name).save(folder)


def one_by_one(answer: Callable[[list[str]], object], texts: list[str]) -> None:
    for text in texts:
        answer([text])


def latencies(name: str, folder: Path, texts: list[str], rounds: int) -> list[list[str]]:
    pipeline = transformers.pipeline("text-classification", str(folder / "fp32"), device="cpu")
    fp32, int8 = (tp.load_model(folder / kind, device="cpu") for kind in ("fp32", "int8"))
    assert fp32.predict(texts)["prediction"].to_pylist() == [row["label"] for row in pipeline(texts)]
    contenders = {BASELINE: pipeline, "fp32": fp32.predict, "int8": int8.predict}
    runs = {kind: partial(timed, partial(one_by_one, answer, texts)) for kind, answer in contenders.items()}
    seconds = {kind: figures["seconds"] for kind, figures in interleave(runs, rounds).items()}
    return [
        [name, kind, f"{1000 * own / len(texts):.2f}", f"{seconds[BASELINE] / own:.2f}×"]
        for kind, own in seconds.items()
    ]


def memory(folder: Path, texts: list[str], calls: int) -> None:
    """No two texts are equal, so that a cache without a bound would show."""
    model, megabytes = tp.load_model(folder, device="cpu"), []
    for number, text in enumerate(islice(cycle(texts), calls), 1):
        model.predict([f"{text[:30]} n{number:x}"])
        if number % (calls // 10) == 0:
            megabytes.append(f"{psutil.Process().memory_info().rss / 2**20:,.0f}")
    print(f"MB after each tenth of {calls:,} calls to {folder}: {', '.join(megabytes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", type=Path, metavar="MODEL", help="measure this model's memory instead")
    parser.add_argument("--calls", type=int, default=100_000)
    args = parser.parse_args()
    texts, table = load_sst2(args.sst2).dev["text"].to_pylist(), []
    if args.memory:
        memory(args.memory, texts, args.calls)
        return
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            save_classifier(name, Path(folder, "fp32"))
            tp.export(Path(folder, "fp32"), Path(folder, "int8"), int8=True)
            table += latencies(name, Path(folder), texts[:40], args.rounds)
    print_table(["Model", "Contender", "ms a text", "Speed-up"], table)


if __name__ == "__main__":
    main()
