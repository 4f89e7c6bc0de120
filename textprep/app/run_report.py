"""Gather what a run's report shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch.utils.data import IterDataPipe

from textprep.app.inputs import text_columns
from textprep.app.report.run import Example, write_report
from textprep.batching.windows import Cursor
from textprep.frames.labels import Task
from textprep.frames.origin import LINE_COLUMN, place
from textprep.pipes.batch import batcher_of
from textprep.steps.encoding import decode
from textprep.steps.tokenizer import Tokenizer
from textprep.training import objective
from textprep.training.loop import Loop


def report_run(
    path: Path,
    task: Task,
    tokenizer: Tokenizer,
    dev: IterDataPipe | None,
    loop: Loop,
    metrics: dict[str, Any],
) -> None:
    def examples(rows: Sequence[int]) -> list[Example]:
        wanted, found, start = set(rows), {}, 0
        steps = batcher_of(dev).steps(Cursor()) if dev is not None else ()
        for window in (step.window for step in steps if step.cursor.window_step == 1):
            for row in wanted.intersection(range(start, start + len(window))):
                found[row] = _example(window.slice(row - start, 1), tokenizer)
            start += len(window)
        return [found[row] for row in rows]

    truth = scores = None
    if loop.best_outputs is not None:
        outputs, targets = loop.best_outputs
        truth = targets.bool().numpy() if task.kind == "multi-label" else targets.numpy()
        scores = (objective.predictions if task.kind == "regression" else objective.probabilities)(
            task, outputs
        )
    write_report(
        path,
        title=loop.settings.title or Path(loop.settings.out).resolve().name,
        task=task,
        settings=loop.settings.model_dump(mode="json"),
        metrics=metrics,
        history=loop.progress.history,
        truth=truth,
        scores=scores,
        examples=examples,
    )


def _example(row: pa.RecordBatch, tokenizer: Tokenizer) -> Example:
    texts = text_columns(row) or [decode(row["input_ids"], tokenizer)]
    where = place(row, 0) if LINE_COLUMN in row.schema.names else None
    return Example(tuple(str(column[0].as_py()) for column in texts), where)
