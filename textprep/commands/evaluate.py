"""`evaluate`: a model's scores."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Unpack

from textprep.base.notices import notices, only_warnings, warnings_so_far
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import EvaluateKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import EvaluateSettings
from textprep.config.values import Data, TextStep
from textprep.data.inputs import Input
from textprep.data.labelled import StoredInput
from textprep.data.opening import open_data
from textprep.errors import TextprepError
from textprep.frames.columns.candidates import Candidates
from textprep.inference.answers import Answers
from textprep.inference.fallback import Classify
from textprep.inference.model import Model, open_fallback, open_model
from textprep.inference.predictor import Preprocess
from textprep.inference.scored_rows import ScoredRows
from textprep.inference.seen import row_groups, rows_to_score
from textprep.inference.unsure import UnsureRows
from textprep.report.file import check_report_path, write_report_file
from textprep.report.notebook import shown_as
from textprep.report.run import render_run

logger = logging.getLogger(__name__)


@takes_settings(EvaluateSettings)
@shown_as("evaluation")
@notices()
def evaluate(
    model: StrPath | Model,
    data: Data,
    *,
    report: StrPath | None = None,
    fallback: Classify | StrPath | Model | None = None,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[EvaluateKeywords],
) -> dict[str, Any]:
    """Score a model on labelled rows, but for those that it has learnt from.

    Beside each score, the result has these entries:

    - `rows` is the number of scored rows, and `intervals` has the two ends of each score's 95% interval.
    - `seen_rows` counts the rows that the model has learnt from, and `include_seen` tells if they were
      scored.
    - `max_error` has the `limit`, the share `answered`, the `answered_rows`, the `error` among them, and its
      `error_interval`. Its `unknown_labels` counts the rows of each label that the model lacks. Those rows
      count as wrong here, and are left out of the other scores. `is_agreement` is as in `calibrate`.
    - `min_recall` has each label with a promised recall. It gives the `limit`, the label's `rows`, the
      `recall` that was found, and its `interval`.
    - `fallback` has the number of `rows`, the `local_share` that the model answers, the `accuracy` of both
      together, the `fallback_accuracy`, their `intervals`, and their `difference` as in `compare`. Rows with
      an empty cell in `fallback_column` are left out of this entry, and counted as `unlogged_rows`.
    - `by` has the scores, `intervals`, `max_error` and `fallback` for each value of the column, with the
      weakest first. Empty cells are under `""`.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        report: An HTML file to write a report to.
        fallback: A function or another model, as in `predict`. It is asked about every row, so that the
            model and the fallback together can be compared with the fallback alone.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.
        preprocess: A function that adds `input_ids` to a frame, in place of the model's own preprocessing.

    Returns:
        A dict with each score by its name, and with those of the entries above that apply.
    """
    options = load_settings(EvaluateSettings, **settings)
    only_warnings(options.quiet)
    if report is not None:
        check_report_path(report, overwrite=options.overwrite)
    predictor = open_model(model, options, text_steps, preprocess)
    task, risk = predictor.spec.task, predictor.spec.risk
    source = open_data(data, predictor.input_options(options), "required")
    by, logged = _named_columns(source, options)
    unsure = UnsureRows(predictor.spec, abstain=None, max_error=options.max_error)
    if fallback is not None and logged:
        raise TextprepError("--fallback and --fallback-column both name a fallback. Give one of them.")
    if fallback is not None or logged:
        unsure.check_has_rule("--fallback-column" if logged else "--fallback")
    other, its_models = open_fallback(fallback, predictor.spec, options)

    # The rows are read more than once, and the input may be a pipe, so they are kept.
    models = [predictor, *its_models]
    stored = [StoredInput.of(source)] * len(models)
    [rows, *_], seen = rows_to_score(models, stored, include_seen=options.include_seen)
    labelled = ScoredRows(rows, task)
    values = labelled.values_in(by) if by else None
    evidence, known_rows, unknown_labels = labelled.judged(
        predictor, unsure, allows_unknown_labels=bool(options.max_error)
    )
    evidence = replace(evidence, groups=row_groups(models, rows))
    if other:  # It is asked last, so that no fault in the rows wastes its answers.
        evidence = labelled.with_answers_of(other, evidence)
    elif logged:
        evidence = labelled.with_answers_in(logged, evidence)

    scores = evidence.scores(task, options.max_error) | seen
    if risk and options.max_error:
        scores["max_error"] |= {"unknown_labels": unknown_labels, "is_agreement": risk.is_agreement}
    if risk and risk.recalls:
        scores["min_recall"] = {task.labels[one.place]: evidence.recall(task, one) for one in risk.recalls}
    if values is not None:
        scores["by"] = evidence.scores_by(values, task, options.max_error)
    if report is None:
        return scores

    answers = Answers.of_input(evidence.outcomes, known_rows, "evaluation")
    page = render_run(
        title=source.name,
        task=task,
        settings={"model": str(predictor.files), **options.model_dump(mode="json", exclude={"overwrite"})},
        metrics={"evaluation": scores},
        metric=task.metrics[0],
        warnings=warnings_so_far(),
        outcomes=evidence.outcomes,
        examples=partial(answers.explained_examples, model=predictor),
        risk=risk,
    )
    write_report_file(report, page, overwrite=options.overwrite)
    logger.info("The report is %s.", report)
    return scores


def _named_columns(source: Input, options: EvaluateSettings) -> tuple[str | None, str | None]:
    """Find the columns of `--by` and `--fallback-column`."""
    if options.by is None and options.fallback_column is None:
        return None, None
    first = next(source.frames)
    source.frames = chain([first], source.frames)
    table = Candidates(first, is_compound=True)
    by, logged = (
        None if name is None else table.find(name, flag)
        for name, flag in ((options.by, "--by"), (options.fallback_column, "--fallback-column"))
    )
    if logged in source.columns.labels:  # That is the default if the model learnt from the fallback's log.
        raise TextprepError(
            f"{logged!r} would be both the fallback's answers and the true labels. Name the column of true "
            "labels with --label-column."
        )
    return by, logged
