"""A whole epoch of examples/sst2.py, which is killed halfway and resumed."""

import json
import multiprocessing
import os
import runpy
import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import textprep as tp
from benchmarks.gpu.parts import Request, note_machine
from textprep.sst2 import load_sst2

NAME, BATCH_SIZE = "SST-2, one epoch", 32


def run(request: Request) -> None:
    journal, start = request.journal, time.perf_counter()
    with journal.row(NAME):
        rows = len(load_sst2(request.data_dir).train)
        halfway = rows // BATCH_SIZE // 2
        if not halfway:
            raise ValueError(f"{rows} training rows are too few to kill a run halfway.")
        for resume, expected in [(False, -signal.SIGKILL), (True, 0)]:
            process = multiprocessing.get_context("spawn").Process(
                target=run_example, args=(request, halfway, resume)
            )
            process.start()
            process.join()
            if process.exitcode != expected:
                raise RuntimeError(f"The example's exit status was {process.exitcode}. See example.log.")
        metrics = json.loads(Path(request.scratch, "example", "metrics.json").read_text())
        accuracy, training, seconds = (
            metrics["dev"]["accuracy"],
            metrics["train"],
            time.perf_counter() - start,
        )
        journal.write(
            NAME,
            rows=training["rows"],
            rows_per_second=training["rows"] / training["seconds"],
            accuracy=accuracy,
            training_seconds=training["seconds"],
            seconds=seconds,
            note=f"{accuracy:.1%} on dev; {training['seconds']:.1f} s of training, {seconds:.0f} s in all",
        )
        first_step = journal.read()["rows"][NAME]["resumed_from_step"]
        if (first_step, training["rows"]) != (halfway, rows):
            raise RuntimeError(
                f"Resumed from step {first_step} of {halfway}, and saw {training['rows']} rows."
            )


def run_example(request: Request, halfway: int, resume: bool) -> None:
    """Run the script as it is. A callback does the killing, since from outside it could come too late."""

    def watch(event: Any) -> None:
        if resume and event.kind == "start":
            request.journal.write(NAME, resumed_from_step=event.step)
        elif not resume and event.kind == "step" and event.step > halfway:
            request.journal.write(NAME, killed_at_step=event.step)
            os.kill(os.getpid(), signal.SIGKILL)

    note_machine(request)
    tp.fit = partial(tp.fit, callbacks=[watch], save_steps=0 if resume else halfway)
    flags = {
        "--data-dir": request.data_dir,
        "--model": request.model,
        "--device": request.device,
        "--out": Path(request.scratch, "example"),
        "--batch-size": BATCH_SIZE,
        "--learning-rate": 2e-5,
    }
    sys.argv[1:] = [f"{flag}={value}" for flag, value in flags.items()] + ["--resume"] * resume
    runpy.run_path("examples/sst2.py", run_name="__main__")
