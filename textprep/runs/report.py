"""Gather what a run's report shows."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.data.inputs import text_columns
from textprep.frames.origin import LINE_COLUMN, place
from textprep.inference.model_folder import ModelSpec
from textprep.pipes.batch import batcher_of
from textprep.report.run import Example, render_run
from textprep.runs.folder import RunFolder
from textprep.steps.encoding import decode
from textprep.training.loop import Loop


def write_report(
    folder: RunFolder, spec: ModelSpec, dev: IterDataPipe | None, loop: Loop, metrics: dict[str, Any]
) -> None:
    def example(row: pa.RecordBatch) -> Example:
        texts = text_columns(row) or [decode(row["input_ids"], spec.preprocessor.tokenizer)]
        where = place(row, 0) if LINE_COLUMN in row.schema.names else None
        return Example(tuple(str(column[0].as_py()) for column in texts), where)

    def examples(rows: Sequence[int]) -> list[Example]:
        wanted, found, start = set(rows), {}, 0
        steps = batcher_of(dev).steps(Cursor()) if dev is not None else ()
        for window in (step.window for step in steps if step.cursor.window_step == 1):
            for row in wanted.intersection(range(start, start + len(window))):
                found[row] = example(window.slice(row - start, 1))
            start += len(window)
        return [found[row] for row in rows]

    page = render_run(
        title=loop.settings.title or folder.path.resolve().name,
        task=spec.task,
        settings=loop.settings.model_dump(mode="json"),
        metrics=metrics,
        history=loop.progress.history,
        outcomes=loop.best_outcomes,
        examples=examples,
    )
    folder.write_text(folder.report, page)
