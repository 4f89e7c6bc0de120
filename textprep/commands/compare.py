"""`compare`: several models on the same rows."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from textprep.config.documented import takes_settings
from textprep.config.keywords import CompareKeywords
from textprep.config.settings import CompareSettings
from textprep.config.values import Data, TextStep
from textprep.data.labelled import StoredInput
from textprep.errors import TextprepError
from textprep.inference.aligned import shared_rows, with_labels_of
from textprep.inference.answers import Answers
from textprep.inference.model import Model, open_model
from textprep.inference.predictor import Predictor, Preprocess
from textprep.notices import notices, only_warnings, without_notices
from textprep.storage import StrPath
from textprep.tasks.comparison import differences, differing_labels, differing_rows
from textprep.tasks.metrics import is_minimized

_WARM_UP_ROWS, _MOST_EXAMPLES = 8, 100


@takes_settings(CompareSettings)
@notices()
def compare(
    *models: StrPath | Model | Sequence[StrPath | Model],
    on: Data,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[CompareKeywords],
) -> dict[str, Any]:
    """Score two or more models on the same rows, and tell how each differs from the first.

    Args:
        models: The models, one by one or as a list. Each is anything that `evaluate` takes.
        on: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        text_steps: As in `evaluate`, for all the models. If they differ, load each with `load_model`.
        preprocess: As in `evaluate`, for all the models.

    Returns:
        The number of `rows`, the main `metric`, and an entry for each of the `models`.
    """
    only_warnings(bool(settings.get("quiet")))
    given: list[Any] = [
        one for item in models for one in (item if isinstance(item, list | tuple) else [item])
    ]
    if len(given) < 2:
        raise TextprepError("compare needs two or more models. To score one, use evaluate.")
    loaded = [open_model(model, CompareSettings, settings, text_steps, preprocess) for model in given]
    names = [str(model.files) for model in loaded]
    task = loaded[0].predictor.spec.task
    predictors = []
    for model in loaded:
        aligned = with_labels_of(task, model.predictor)
        if aligned is None:
            raise TextprepError(
                f"{names[0]} is for {task.describe()}, and {model.files} for "
                f"{model.predictor.spec.task.describe()}. "
                "Only models of one task and the same labels can be compared. Use evaluate on each."
            )
        predictors.append(aligned)
    inputs = shared_rows(on, loaded[0].options, [predictor.spec.columns for predictor in predictors])
    if not inputs[0].blocks.count or len(inputs[0].blocks.read([0])) < 2:
        raise TextprepError(f"{inputs[0].source.name} needs two or more rows with both a text and a label.")

    entries: list[dict[str, Any]] = []
    answers = []
    for model, predictor, rows in zip(loaded, predictors, inputs, strict=True):
        deque(model.checked_for_overlap(rows.open()).frames, maxlen=0)  # Apart from the timed pass.
        own, speed = _timed(predictor, rows)
        scores = task.score_with_intervals(own.outcomes)
        entries.append({"model": str(model.files), "scores": scores, "rows_per_second": speed})
        answers.append(own)
    for entry, other in zip(entries[1:], answers[1:], strict=True):
        entry |= _against_first(predictors[0], answers[0], other, (names[0], entry["model"]))
        entry["differing_labels"] = differing_labels(entries[0]["scores"], entry["scores"])
    return {"rows": scores["rows"], "metric": task.metrics[0], "models": entries}


def _timed(predictor: Predictor, rows: StoredInput) -> tuple[Answers, float]:
    """Return a model's answers, and its rows a second."""
    first_rows = next(rows.blocks.frames()).slice(0, _WARM_UP_ROWS)
    with without_notices():  # A model's first call sets up its tokenizer and kernels.
        predictor.evaluate(replace(rows.source, frames=iter([first_rows])))
    start = time.perf_counter()
    outcomes = predictor.evaluate(rows.open())
    speed = len(outcomes.targets) / (time.perf_counter() - start)
    return Answers.of_input(outcomes, rows, "evaluation"), speed


def _against_first(
    predictor: Predictor, first: Answers, other: Answers, names: tuple[str, str]
) -> dict[str, Any]:
    task, before, after = predictor.spec.task, first.outcomes, other.outcomes
    found, metric = differences(task, before, after), task.metrics[0]
    rows, counts = differing_rows(task, before, after)
    shown = rows[:_MOST_EXAMPLES].tolist()
    examples = [
        {
            "place": example.place,
            "texts": list(example.texts),
            "truth": task.names(before.targets[row]),
            "first": task.names(before.predicted[row]),
            "prediction": task.names(after.predicted[row]),
        }
        for row, example in zip(
            shown, first.examples(shown, predictor.spec.preprocessor.tokenizer), strict=True
        )
    ]
    if not counts["count"]:
        verdict = "{1} gives the same answers as {0} on every row."
    elif found[metric]["is_noise"]:
        verdict = "The difference in {2} between {1} and {0} may be noise: these rows cannot tell them apart."
    else:
        is_better = (found[metric]["value"] < 0) == is_minimized(metric)
        verdict = "{1} has a better {2} than {0}." if is_better else "{1} has a worse {2} than {0}."
    return {
        "verdict": verdict.format(*names, metric),
        "differences": found,
        "differing_rows": counts | {"examples": examples},
    }
