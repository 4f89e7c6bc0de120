"""`calibrate`: a copy of a model that can promise an error rate."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from textprep.base.notices import notices, only_warnings
from textprep.base.storage import StrPath, atomic_path
from textprep.config.documented import takes_settings
from textprep.config.keywords import CalibrateKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import CalibrateSettings
from textprep.config.values import Data, TextStep
from textprep.data.inputs import Input, text_columns
from textprep.data.opening import open_data
from textprep.data.preprocessor import LengthCounts
from textprep.data.splits.history import History
from textprep.data.splits.keys import DUPLICATE_KEYS, KeyMaker, key_columns, linked_sets
from textprep.data.splits.overlap import warn_of_overlap, with_split_columns
from textprep.errors import TextprepError
from textprep.frames.origin import place
from textprep.inference.model import Model, open_model
from textprep.inference.model_folder import FEWEST_HELD_OUT, ModelSpec, weight_files
from textprep.inference.outputs import new_folder
from textprep.inference.predictor import Predictor
from textprep.report.card import write_derived_card
from textprep.steps.columns import assign
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.risk import USUAL_LIMITS, RiskTable
from textprep.tasks.temperature import fit_temperature, sureness_quantiles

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

    Args:
        model: A run's folder, a model's folder, an export, a hub name, or a model from `load_model`.
        data: Labelled rows that the model has not learnt from, and that resemble the rows which it will meet.
        out: A new folder for the copy.
        text_steps: The list of text steps that the model was trained with. It is needed only if the list
            held a function of your own.

    Returns:
        The number of `rows` that were used, the `temperature`, and under `max_errors` the share of rows
        that can be answered at 1, 2, 5 and 10% wrong.
    """
    options = load_settings(CalibrateSettings, **settings)
    only_warnings(options.quiet)
    folder = new_folder(out)
    loaded = open_model(model, options, text_steps)
    spec = loaded.spec
    spec.task.check_has_probabilities("calibrate")
    source = open_data(data, loaded.input_options(options), "required")
    rows = _fresh_rows(source.matched_to(spec.task), loaded)
    targets = targets_as_numpy(spec.task.targets(rows["label"], partial(place, rows)))
    with loaded.showing_progress(len(rows)) as counting:
        logits = counting.logits(rows["input_ids"])

    temperature = fit_temperature(spec.task, logits, targets)
    spec = _calibrated(replace(spec, columns=spec.columns or source.columns), logits, temperature)
    logits = logits.astype(np.float64) / temperature
    risk = RiskTable.of(
        spec.task.answer_probabilities(spec.task.probabilities(logits)),
        spec.task.outcomes(logits, targets).errors != 0,
        duplicates=linked_sets(rows, DUPLICATE_KEYS),
        groups=rows["group"].to_numpy() if "group" in rows.schema.names else None,
    )
    result = {
        "rows": len(rows),
        "independent_rows": round(risk.rows[-1]),
        "temperature": spec.temperature,
        "max_errors": [_promise(risk, limit) for limit in USUAL_LIMITS],
    }
    _write_copy(loaded, replace(spec, risk=risk), folder, result)
    logger.info("The calibrated model is in %s.", out)
    return result


def _fresh_rows(source: Input, loaded: Predictor) -> pa.RecordBatch:
    """Return the labelled rows that had no part in making the model, with their ids and their keys."""
    spec = loaded.spec
    history = History.of(loaded.files)
    if not history:
        logger.warning(
            f"textprep has no record of the rows that {loaded.files} has learnt from or was chosen on. "
            f"The promise holds only if {source.name} has none of them."
        )
    source = with_split_columns(source, history)
    if history and "group" not in source.split_by and (column := history.split_by().get("group")):
        logger.warning(
            f"The model's run grouped its rows by {column!r}, but {source.name} has no such column. Each row "
            "is taken to be from a new group of its own, and otherwise the promise does not hold. Add the "
            "column, or name another with --group-column."
        )
    rows = _all_rows(source, min(_MAX_ROWS, _MAX_LOGITS // len(spec.task.labels)))
    rows = assign(rows, input_ids=spec.preprocessor(text_columns(rows)))
    add_keys = KeyMaker(requires_times=False)
    rows = add_keys(rows)
    add_keys.report()
    lengths = LengthCounts.of(spec.preprocessor)
    lengths.add(rows["input_ids"])
    lengths.report()

    is_known = history.has_learnt(rows) | history.has_met(rows)
    known = (
        f"{is_known.sum():,} of the {len(rows):,} rows helped to train or choose the model, or share a group "
        "with its training rows"
    )
    if (~is_known).sum() < _MIN_ROWS:
        problem = known if is_known.any() else f"{source.name} has only {len(rows)} labelled rows"
        raise TextprepError(
            f"{problem}. calibrate needs at least {_MIN_ROWS} rows that are new to the model. To promise 5% "
            "wrong it needs about 200 rows or more, and for 2% about 500."
        )
    if is_known.any():
        logger.warning("%s. They are left out, because they would make the model look too good.", known)
    rows = rows.filter(~is_known)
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


def _promise(risk: RiskTable, max_error: float) -> dict[str, Any]:
    cut = risk.cut(max_error)
    if cut is None:
        return {
            "max_error": max_error,
            "answered": 0.0,
            "threshold": None,
            "advice": risk.why_none_is_answered(max_error),
        }
    return {
        "max_error": max_error,
        "answered": risk.shares[cut],
        "threshold": risk.thresholds[cut],
        "advice": None,
    }


def _write_copy(loaded: Predictor, spec: ModelSpec, folder: Path, result: dict[str, Any]) -> None:
    files = loaded.files
    others = filter(None, map(files.find, ["config.json", "model.safetensors.index.json"]))
    shares = ", ".join(
        f"{one['answered']:.0%} at {one['max_error']:.0%} wrong" for one in result["max_errors"]
    )
    paragraph = (
        f"This copy was calibrated on {result['rows']:,} rows. With `--max-error`, textprep answers these "
        f"shares of such rows: {shares}. Only textprep applies its temperature of {spec.temperature:.3g}, "
        "which changes the probabilities but no prediction."
    )
    with atomic_path(folder) as draft:
        draft.mkdir()
        for path in [*weight_files(files), *others]:
            shutil.copyfile(path, draft / path.name)
        spec.save(draft)
        write_derived_card(files, draft, {"Calibration": paragraph}, task=spec.task, places=spec.places)
