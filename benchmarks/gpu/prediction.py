"""Prediction beside `pipeline`, on SST-2's dev sentences and random weights."""

from functools import partial
from pathlib import Path

from benchmarks import prediction, training
from benchmarks.gpu.parts import Request, note_machine
from benchmarks.gpu.results import UNFINISHED
from benchmarks.harness import timed
from textprep.sst2 import load_sst2


def run(request: Request) -> None:
    note_machine(request)
    data, folder = load_sst2(request.data_dir), Path(request.scratch, "prediction-model")
    # A GPU would be through the dev rows in a few hundredths of a second.
    sizes, repeats = (training.TINY, 1) if request.is_tiny else (training.BASE, 10)
    training.save_model(folder, sizes, data.train["text"].to_pylist())
    texts = data.dev["text"].to_pylist()
    request.journal.write("textprep", error=UNFINISHED)
    for name, load in {"textprep": prediction.kept, prediction.BASELINE: prediction.pipeline}.items():
        with request.journal.row(name):
            classify = load(folder, request.device, training.default_precision(request.device))
            assert len(classify(texts)) == len(texts)  # Also the warm-up.
            speed = len(texts) * repeats / timed(partial(classify, texts * repeats))["seconds"]
            request.journal.write(name, rows_per_second=speed, peer=prediction.BASELINE)
