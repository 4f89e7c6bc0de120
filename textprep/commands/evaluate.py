"""`evaluate`: a model's scores."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from textprep.base.notices import notices, only_warnings, warnings_so_far
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import EvaluateKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import EvaluateSettings
from textprep.config.values import Data, TextStep
from textprep.data.labelled import StoredInput
from textprep.data.opening import known_row_count, open_data
from textprep.inference.answers import Answers
from textprep.inference.model import Model, open_model
from textprep.inference.predictor import Preprocess
from textprep.inference.unsure import threshold_for
from textprep.report.file import check_report_path, write_report_file
from textprep.report.run import render_run
from textprep.tasks import Outcomes, Task
from textprep.tasks.intervals import wilson

logger = logging.getLogger(__name__)


@takes_settings(EvaluateSettings)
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
    """Score a model on labelled rows.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        report: An HTML file to write a report to.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.
        preprocess: A function that adds `input_ids` to a frame, in place of the model's own preprocessing.

    Returns:
        Each score by its name, and under `intervals` the scores' 95% intervals. With `max_error`, the entry
        of that name gives the share of rows that were `answered`, and the `error` among them.
    """
    options = load_settings(EvaluateSettings, **settings)
    only_warnings(options.quiet)
    if report is not None:
        check_report_path(report, overwrite=options.overwrite)
    predictor = open_model(model, options, text_steps, preprocess)
    task = predictor.spec.task
    source = predictor.checked_for_overlap(open_data(data, predictor.input_options(options), "required"))
    max_error = options.max_error
    threshold = threshold_for(predictor.spec, max_error) if max_error else None

    # The mistakes are known only at the end, and the input may be a pipe, so a report needs the rows kept.
    rows = None if report is None else StoredInput.of(source)
    with predictor.showing_progress(known_row_count(data, strings_are_texts=False)) as counting:
        outcomes = counting.evaluate(rows.open() if rows else source)
    scores = task.score_with_intervals(outcomes)
    if threshold is not None:
        scores["max_error"] = {"limit": max_error, **_answered(task, outcomes, threshold)}
    if report is None or rows is None:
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


def _answered(task: Task, outcomes: Outcomes, threshold: float) -> dict[str, Any]:
    is_answered = task.answer_probabilities(outcomes.probabilities) >= threshold
    rows = int(is_answered.sum())
    found = {"answered": rows / len(is_answered), "answered_rows": rows}
    if not rows:
        return found | {"error": None, "error_interval": None}
    error = float((outcomes.errors[is_answered] != 0).mean())
    return found | {"error": error, "error_interval": list(wilson(error, rows))}
