"""Prediction on a CPU beside transformers' pipeline: rows a second, and accuracy on SST-2's dev rows.

Every model is loaded before the clock starts.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import transformers

import textprep as tp
from benchmarks.harness import interleave, print_table, timed
from benchmarks.training import WITHOUT_HUB_KERNELS, choose_attention
from textprep.sst2 import LABELS, load_sst2

BASELINE = "`pipeline`, batch 32"
DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}

Classify = Callable[[list[str]], list[str]]


def pipeline(model: Path, device: str = "cpu", precision: str = "fp32") -> Classify:
    choose_attention(one_shape=False)
    options = {"device": device, "dtype": DTYPES[precision], "model_kwargs": WITHOUT_HUB_KERNELS}
    loaded = transformers.pipeline("text-classification", str(model), **options)
    return lambda texts: [row["label"] for row in loaded(texts, batch_size=32)]


def kept(model: Path, device: str = "cpu", precision: str = "fp32") -> Classify:
    loaded = tp.load_model(model, device=device, precision=precision)
    return lambda texts: loaded.predict(texts)["prediction"].to_pylist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder from examples/sst2.py")
    parser.add_argument("sst2", type=Path, help="GLUE's SST-2 folder")
    parser.add_argument(
        "--students", type=Path, nargs="+", default=[], help="runs of distill from that model"
    )
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    dev = load_sst2(args.sst2).dev
    texts, truth = dev["text"].to_pylist(), np.array(LABELS)[dev["label"].to_numpy()]
    answers = {}

    def run(name: str) -> None:
        answers[name] = contenders[name](texts)

    with tempfile.TemporaryDirectory() as folder:
        contenders = {BASELINE: pipeline(args.model)}
        for number, model in enumerate([args.model, *args.students]):
            name, export = model.name if number else "textprep", Path(folder, str(number))
            tp.export(model, export, int8=True)
            contenders |= {f"{name}, fp32": kept(model), f"{name}, int8": kept(export)}
        results = interleave({name: partial(timed, partial(run, name)) for name in contenders}, args.rounds)
    assert answers["textprep, fp32"] == answers[BASELINE]
    table = []
    for name, result in results.items():
        speed_up, accuracy = results[BASELINE]["seconds"] / result["seconds"], np.mean(answers[name] == truth)
        table.append([name, f"{len(texts) / result['seconds']:.1f}", f"{speed_up:.2f}×", f"{accuracy:.1%}"])
    print_table(["Contender", "Rows a second", "Speed-up", "Accuracy"], table)


if __name__ == "__main__":
    main()
