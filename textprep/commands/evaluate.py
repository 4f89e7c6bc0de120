"""`evaluate`: a model's scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from textprep.base.notices import notices, only_warnings, warnings_so_far
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import EvaluateKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import EvaluateSettings
from textprep.config.values import Data, TextStep
from textprep.data.inputs import RowFilter
from textprep.data.labelled import StoredInput
from textprep.data.opening import open_data
from textprep.data.splits.overlap import filtered, without_rows
from textprep.inference.answers import Answers
from textprep.inference.model import Model, open_model
from textprep.inference.predictor import Predictor, Preprocess
from textprep.inference.seen import rows_to_score
from textprep.inference.unsure import threshold_for
from textprep.report.file import check_report_path, write_report_file
from textprep.report.notebook import shown_as
from textprep.report.run import render_run
from textprep.tasks import Outcomes, Task
from textprep.tasks.intervals import wilson
from textprep.tasks.unknown_labels import UnknownLabels

logger = logging.getLogger(__name__)


@takes_settings(EvaluateSettings)
@shown_as("evaluation")
@notices()
def evaluate(
    model: StrPath | Model,
    data: Data,
    *,
    report: StrPath | None = None,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[EvaluateKeywords],
) -> dict[str, Any]:
    """Score a model on labelled rows, but for those that it has learnt from.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        report: An HTML file to write a report to.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.
        preprocess: A function that adds `input_ids` to a frame, in place of the model's own preprocessing.

    Returns:
        Each score by its name, and under `intervals` the scores' 95% intervals. `seen_rows` counts the rows
        that the model has learnt from. With `max_error`, the entry of that name gives the share of rows that
        were `answered`, and the `error` among them.
    """
    options = load_settings(EvaluateSettings, **settings)
    only_warnings(options.quiet)
    if report is not None:
        check_report_path(report, overwrite=options.overwrite)
    predictor = open_model(model, options, text_steps, preprocess)
    task = predictor.spec.task
    source = open_data(data, predictor.input_options(options), "required")
    max_error = options.max_error
    threshold = threshold_for(predictor.spec, max_error) if max_error else None

    # The rows are read more than once, and the input may be a pipe, so they are kept.
    [rows], seen = rows_to_score([predictor], [StoredInput.of(source)], include_seen=options.include_seen)
    unknown_labels: dict[str, int] = {}
    of_unknown = np.empty(0)
    if threshold is not None:
        rows, unknown_labels, of_unknown = _apart_from_unknown_labels(predictor, rows)
    with predictor.showing_progress(sum(map(len, rows.blocks.frames()))) as counting:
        outcomes = counting.evaluate(rows.open())
    scores = task.score_with_intervals(outcomes) | seen
    if threshold is not None:
        answered = _answered(task, outcomes, of_unknown, threshold)
        scores["max_error"] = {"limit": max_error, **answered, "unknown_labels": unknown_labels}
    if report is None:
        return scores

    answers = Answers.of_input(outcomes, rows, "evaluation")
    page = render_run(
        title=source.name,
        task=task,
        settings={"model": str(predictor.files), **options.model_dump(mode="json", exclude={"overwrite"})},
        metrics={"evaluation": scores},
        metric=task.metrics[0],
        warnings=warnings_so_far(),
        outcomes=outcomes,
        examples=partial(answers.explained_examples, model=predictor),
        risk=predictor.spec.risk,
    )
    write_report_file(report, page, overwrite=options.overwrite)
    logger.info("The report is %s.", report)
    return scores


def _apart_from_unknown_labels(
    predictor: Predictor, rows: StoredInput
) -> tuple[StoredInput, dict[str, int], np.ndarray]:
    """Take out the rows whose label the model lacks, which only the promised error rate can count.

    Also return the number of rows of each such label, and the probabilities of those rows' answers.
    """
    task = predictor.spec.task
    rows = replace(rows, source=rows.source.matched_to(task))
    usable = RowFilter(rows.source)
    cells = [usable(frame)["label"] for frame in rows.blocks.frames()]
    unknown = UnknownLabels.of(task, pa.chunked_array(cells, pa.large_string()).combine_chunks())
    labelled = (frame.filter(usable.mark(frame)[1]) for frame in rows.blocks.frames())
    probabilities = [np.empty(0)]
    for frame in task.in_slices(filtered(labelled, unknown.in_row)):
        logits = predictor.logits(predictor.ids_of(rows.source, frame)).astype(np.float64)
        probabilities.append(task.answer_probabilities(task.probabilities(logits)))
    return without_rows(rows, unknown.in_row), unknown.counts, np.concatenate(probabilities)


def _answered(task: Task, outcomes: Outcomes, of_unknown: np.ndarray, threshold: float) -> dict[str, Any]:
    """Count the answered rows and their mistakes. `of_unknown` has the probabilities of sure mistakes."""
    is_answered = np.append(task.answer_probabilities(outcomes.probabilities), of_unknown) >= threshold
    is_wrong = np.append(outcomes.errors != 0, np.ones(len(of_unknown), bool))
    rows = int(is_answered.sum())
    found = {"answered": rows / len(is_answered), "answered_rows": rows}
    if not rows:
        return found | {"error": None, "error_interval": None}
    error = float(is_wrong[is_answered].mean())
    return found | {"error": error, "error_interval": list(wilson(error, rows))}
