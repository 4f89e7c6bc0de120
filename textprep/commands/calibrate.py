"""`calibrate`: a copy of a model that can promise an error rate."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.notices import notices, only_warnings
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import CalibrateKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import CalibrateSettings
from textprep.config.values import Data, TextStep
from textprep.data.inputs import Input, text_columns
from textprep.data.opening import files_among, open_data
from textprep.data.preprocessor import LengthCounts
from textprep.data.splits.history import History
from textprep.data.splits.keys import DUPLICATE_KEYS, KeyMaker, key_columns, linked_sets
from textprep.data.splits.overlap import warn_of_overlap, why_unchecked, with_split_columns
from textprep.errors import TextprepError
from textprep.frames.columns.names import added_by_textprep
from textprep.frames.origin import place
from textprep.inference.folded_temperature import copied_files, write_folded
from textprep.inference.model import Model, open_model
from textprep.inference.model_folder import FEWEST_HELD_OUT, ModelSpec
from textprep.inference.outputs import checked_folder
from textprep.report.card import plain, write_derived_card
from textprep.steps.columns import assign
from textprep.tasks import Outcomes, Task
from textprep.tasks.binomial import Links
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.recall import marked_rows, recall_promises, wanted_recalls
from textprep.tasks.risk import USUAL_LIMITS, RiskTable, clearly_over
from textprep.tasks.temperature import fit_temperature, sureness_quantiles
from textprep.tasks.unknown_labels import UnknownLabels

logger = logging.getLogger(__name__)

_MIN_ROWS = 20
_MAX_ROWS = 1_000_000
_MAX_LOGITS = 2**25


@takes_settings(CalibrateSettings)
@notices()
def calibrate(
    model: StrPath | Model,
    data: Data,
    out: StrPath,
    *,
    text_steps: Sequence[TextStep] | None = None,
    **settings: Unpack[CalibrateKeywords],
) -> dict[str, Any]:
    """Write a copy of a classifier that has calibrated probabilities, and that takes `max_error`.

    The copy gives the same predictions as the original. The result has these entries:

    - `rows` counts the rows that were used, and `independent_rows` what they are worth after duplicates and
      groups.
    - `unknown_labels` counts the rows of each label that the model lacks. Those rows count as wrong.
    - `temperature` is the number that the given model's logits are divided by.
    - `max_errors` has an entry for each `max_error` of 0.01, 0.02, 0.05 and 0.1, though the copy takes any
      other value too. An entry has the share `answered` and the `threshold`, or else `advice`. Its
      `worse_classes` lists the classes that fare clearly worse, with `label`, `answered_rows` and `error`.
    - `min_recall` has, for each promised label, the `limit`, the `threshold` of its probability, and the
      share of all rows that it marks as `unsure`. Each promise has a 5% chance of failure of its own.
    - `is_agreement` is true if the labels were a column that textprep had added, such as `prediction`.

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: Labelled rows that the model has not learnt from, and that resemble the rows which it will
            meet. There must be between 20 and a million.
        out: The folder for the copy.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.

    Returns:
        A dict with the entries above.
    """
    options = load_settings(CalibrateSettings, **settings)
    only_warnings(options.quiet)
    loaded = open_model(model, options, text_steps)
    spec, history = loaded.spec, loaded.history
    spec.task.check_has_probabilities("calibrate")
    weights = copied_files(loaded.files)
    folder = checked_folder(
        out, "calibrate", files_among(data), loaded.files, list(weights), overwrite=options.overwrite
    )
    source = open_data(data, loaded.input_options(options), "required")
    source = with_split_columns(source.matched_to(spec.task), history)
    if not options.fresh_rows:
        _check_can_tell_fresh_rows(source, history, loaded.files)
    is_agreement = _has_answers_as_labels(source)
    rows = _fresh_rows(source, history, spec)
    unknown = UnknownLabels.of(spec.task, rows["label"])
    is_known = ~unknown.in_row
    known = rows.filter(is_known)
    targets = targets_as_numpy(spec.task.targets(known["label"], partial(place, known)))
    groups = rows["group"].to_numpy() if "group" in rows.schema.names else None
    links = Links(linked_sets(rows, DUPLICATE_KEYS), groups)
    wanted = wanted_recalls(options.min_recall or {}, spec.task, targets, links.take(is_known))
    with loaded.showing_progress(len(rows)) as counting:
        logits = counting.logits(rows["input_ids"])

    temperature = fit_temperature(spec.task, logits[is_known], targets)
    spec = _calibrated(replace(spec, columns=spec.columns or source.columns), logits[is_known], temperature)
    task = spec.task
    logits = logits.astype(np.float64) / temperature
    probabilities = task.answer_probabilities(task.probabilities(logits))
    outcomes = task.outcomes(logits[is_known], targets)
    is_wrong = np.ones(len(rows), bool)
    is_wrong[is_known] = outcomes.errors != 0
    recalls = recall_promises(wanted, task, logits[is_known], targets, links.take(is_known))
    # The error rate is promised for the rows that are answered, and a promised recall marks some others.
    is_left = ~marked_rows(recalls, task, logits)
    if not is_left.any():
        raise TextprepError("--min-recall would mark every row as unsure. That recall needs a better model.")
    risk = RiskTable.of(probabilities[is_left], is_wrong[is_left], *links.take(is_left))
    risk = replace(risk, recalls=recalls, marked_share=float((~is_left).mean()), is_agreement=is_agreement)
    first_copies = np.unique(links.duplicates[is_known], return_index=True)[1]
    distinct = outcomes.take(first_copies[is_left[is_known][first_copies]])
    result = {
        "rows": len(rows),
        "independent_rows": round(links.worth),
        "unknown_labels": unknown.counts,
        "temperature": spec.temperature,
        "max_errors": [_promise(risk, limit, task, distinct) for limit in USUAL_LIMITS],
        "min_recall": {
            task.labels[one.place]: {
                "limit": one.min_recall,
                "threshold": one.threshold,
                "unsure": float(marked_rows([one], task, logits).mean()),
            }
            for one in recalls
        },
        "is_agreement": is_agreement,
    }
    with folder.writing(last="config.json") as draft:
        spec = write_folded(loaded.files, replace(spec, risk=risk), draft)
        spec.save(draft)
        write_derived_card(loaded.files, draft, {"Calibration": _for_the_card(result)}, spec)
    history.pass_on(folder.path)
    logger.info("The calibrated model is in %s.", out)
    return result


def _check_can_tell_fresh_rows(source: Input, history: History, model: ModelFiles) -> None:
    """Refuse rows that may break the promise without textprep being able to tell."""
    if "selected_as" in source.schema.names:
        raise TextprepError(
            f"select chose the rows of {source.name}, so they are unlike the rows that the model will meet. "
            "Calibrate on a random sample. If these rows are one after all, add --fresh-rows."
        )
    if reason := why_unchecked(source, history, model):
        remedy = "Give the run's own folder as the model"
        if "rows" not in history.gaps:
            remedy = "Add that column, or name another with --group-column"
        raise TextprepError(
            f"{reason}, so textprep cannot check that these rows are new to the model. {remedy}. If you know "
            "that the rows are new and independent of each other, add --fresh-rows."
        )
    if not history:
        logger.warning(
            f"textprep did not train {model}, so it has no record of the rows that the model has learnt "
            f"from. The promise holds only if {source.name} has none of them."
        )


def _has_answers_as_labels(source: Input) -> bool:
    """Tell whether the labels are the answers that `predict` wrote, and not the truth."""
    is_agreement = set(source.columns.labels) <= added_by_textprep(source.schema.names)
    if is_agreement and "answered_by" in source.schema.names:
        raise TextprepError(
            f"{source.name} was predicted with --fallback, so most of its answers are the first model's own. "
            "Calibrate on true labels, or on answers that the fallback alone gave for a random sample."
        )
    return is_agreement


def _fresh_rows(source: Input, history: History, spec: ModelSpec) -> pa.RecordBatch:
    """Return the labelled rows that had no part in making the model, with their ids and their keys."""
    rows = _all_rows(source, min(_MAX_ROWS, _MAX_LOGITS // len(spec.task.labels)))
    rows = assign(rows, input_ids=spec.preprocessor(text_columns(rows)))
    add_keys = KeyMaker(requires_times=False)
    rows = add_keys(rows)
    add_keys.report()
    lengths = LengthCounts.of(spec.preprocessor)
    lengths.add(rows["input_ids"])
    lengths.report()

    is_met = history.has_learnt(rows) | history.has_met(rows)
    met = (
        f"{is_met.sum():,} of the {len(rows):,} rows helped to train or choose the model, or share a group "
        "with its training rows"
    )
    if (~is_met).sum() < _MIN_ROWS:
        problem = met if is_met.any() else f"{source.name} has only {len(rows)} labelled rows"
        raise TextprepError(
            f"{problem}. calibrate needs at least {_MIN_ROWS} rows that are new to the model. To promise 5% "
            "wrong it needs about 200 rows or more, and for 2% about 500."
        )
    if is_met.any():
        logger.info("%s. They are left out, because they would make the model look too good.", met)
    rows = rows.filter(~is_met)
    advice = "Calibrate on newer rows."
    warn_of_overlap(
        key_columns(rows), history.learnt(), name="calibration", advice=advice, data="the training data"
    )
    return rows


def _all_rows(source: Input, max_rows: int) -> pa.RecordBatch:
    frames = []
    count = 0
    for frame in source.rows():
        frames.append(frame)
        count += len(frame)
        if count > max_rows:
            raise TextprepError(
                f"calibrate takes up to {max_rows:,} rows for this model. Give it a random sample."
            )
    if not count:
        raise TextprepError(f"{source.name} has no rows with both a text and a label.")
    return pa.concat_batches(frames)


def _calibrated(spec: ModelSpec, logits: np.ndarray, temperature: float) -> ModelSpec:
    """Apply the temperature. A multi-label threshold moves with it, so that no prediction changes."""
    task = spec.task.at_temperature(temperature)
    sureness = tuple(quantile / temperature for quantile in spec.sureness)
    if len(logits) >= FEWEST_HELD_OUT or not sureness:
        sureness = sureness_quantiles(task, logits / temperature)
    return replace(spec, task=task, temperature=spec.temperature * temperature, sureness=sureness)


def _promise(risk: RiskTable, max_error: float, task: Task, outcomes: Outcomes) -> dict[str, Any]:
    cut = risk.cut(max_error)
    if cut is None:
        return {
            "max_error": max_error,
            "answered": 0.0,
            "threshold": None,
            "advice": risk.why_none_is_answered(max_error),
            "worse_classes": [],
        }
    is_answered = task.answer_probabilities(outcomes.probabilities) >= risk.thresholds[cut]
    return {
        "max_error": max_error,
        "answered": risk.share_answered(max_error),
        "threshold": risk.thresholds[cut],
        "advice": None,
        "worse_classes": _worse_classes(task, outcomes.take(np.flatnonzero(is_answered)), max_error),
    }


def _worse_classes(task: Task, answered: Outcomes, max_error: float) -> list[dict[str, Any]]:
    """List the classes whose answered rows are clearly more often wrong than the limit, worst first."""
    rows, labels = task.rows_and_labels(answered.targets)
    counts = np.bincount(labels, minlength=len(task.labels))
    wrong = np.bincount(labels[answered.errors[rows] != 0], minlength=len(task.labels))
    found = [
        {"label": task.labels[n], "answered_rows": int(counts[n]), "error": float(wrong[n] / counts[n])}
        for n in np.flatnonzero(clearly_over(max_error, wrong, counts))
    ]
    return sorted(found, key=itemgetter("error"), reverse=True)


def _for_the_card(result: dict[str, Any]) -> str:
    shares = ", ".join(
        f"{one['answered']:.0%} at {one['max_error']:.0%} wrong" for one in result["max_errors"]
    )
    worse = dict.fromkeys(one["label"] for limit in result["max_errors"] for one in limit["worse_classes"])
    names = ", ".join(map(plain, worse))
    caveat = f" The rows of these classes fared clearly worse than promised: {names}." if worse else ""
    agreement = " Their labels were another model's answers, so the promise is of agreement, not of accuracy."
    return (
        f"This copy was calibrated on {result['rows']:,} rows.{agreement if result['is_agreement'] else ''} "
        f"With `--max-error`, textprep answers these shares of such rows: {shares}.{caveat} Its logits were "
        f"divided by a temperature of {result['temperature']:.3g}, which changes the probabilities but no "
        "prediction."
    )
