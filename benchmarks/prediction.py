"""Prediction on a CPU beside transformers' pipeline: rows a second, and accuracy on SST-2's dev rows."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import transformers

import textprep as tp
from benchmarks.harness import interleave, print_table, timed
from textprep.sst2 import LABELS, load_sst2

BASELINE = "`pipeline`, batch 32"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder from examples/sst2.py")
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    dev = load_sst2(args.sst2).dev
    texts, truth = dev["text"].to_pylist(), np.array(LABELS)[dev["label"].to_numpy()]
    pipeline = transformers.pipeline("text-classification", str(args.model), device="cpu")
    answers = {}

    def theirs() -> None:
        answers[BASELINE] = [row["label"] for row in pipeline(texts, batch_size=32)]

    def ours(name: str, model: Path) -> None:  # Our time includes loading the model; the pipeline's does not.
        answers[name] = tp.predict(model, texts, device="cpu")["prediction"].to_pylist()

    with tempfile.TemporaryDirectory() as folder:
        tp.export(args.model, Path(folder, "int8"), int8=True)
        models = {"textprep, fp32": args.model, "textprep, ONNX int8": Path(folder, "int8")}
        runs = {BASELINE: theirs, **{name: partial(ours, name, model) for name, model in models.items()}}
        results = interleave({name: partial(timed, run) for name, run in runs.items()}, args.rounds)
    assert answers["textprep, fp32"] == answers[BASELINE]
    table = []
    for name, result in results.items():
        speed_up, accuracy = results[BASELINE]["seconds"] / result["seconds"], np.mean(answers[name] == truth)
        table.append([name, f"{len(texts) / result['seconds']:.1f}", f"{speed_up:.2f}×", f"{accuracy:.1%}"])
    print_table(["Contender", "Rows a second", "Speed-up", "Accuracy"], table)


if __name__ == "__main__":
    main()
