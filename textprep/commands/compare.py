"""`compare`: several models on the same rows."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, Unpack

import numpy as np

from textprep.base.notices import notices, only_warnings, without_notices
from textprep.base.storage import StrPath
from textprep.config.documented import takes_settings
from textprep.config.keywords import CompareKeywords
from textprep.config.loading import load_settings
from textprep.config.settings import CompareSettings
from textprep.config.values import Data, TextStep
from textprep.data.labelled import StoredInput
from textprep.errors import TextprepError
from textprep.inference.aligned import shared_rows, with_labels_in
from textprep.inference.answers import Answers
from textprep.inference.model import Model, open_model
from textprep.inference.predictor import Predictor, Preprocess
from textprep.inference.seen import row_groups, rows_to_score
from textprep.report.notebook import shown_as
from textprep.steps.tokenizer import Tokenizer
from textprep.tasks import Task
from textprep.tasks.comparison import differences, differing_labels, differing_rows, has_only_labels
from textprep.tasks.label_map import LabelMap, common_task
from textprep.tasks.metrics import is_minimized

_WARM_UP_ROWS, _MOST_EXAMPLES = 8, 100


@takes_settings(CompareSettings)
@shown_as("comparison")
@notices()
def compare(
    *models: StrPath | Model | Sequence[StrPath | Model],
    on: Data,
    text_steps: Sequence[TextStep] | None = None,
    preprocess: Preprocess | None = None,
    **settings: Unpack[CompareKeywords],
) -> dict[str, Any]:
    """Score two or more models on the same rows, and tell how each differs from the first.

    Each model keeps its own tokenizer, text steps, threshold and text columns. Its entry under `models` has
    these keys, of which the first model has only the first three:

    - `model` is its name, `scores` is what `evaluate` gives, and `rows_per_second` is its speed once loaded.
    - `verdict` is a sentence about the main metric.
    - `differences` has, for each metric, the `value` of this model's score minus the first model's, its
      paired 95% `interval`, and `is_noise`.
    - `differing_labels` lists the labels whose F1 differs, each with `label`, `rows`, `first_f1` and `f1`.
    - `differing_rows` has the `count` of rows whose answer differs, how many are `better` and `worse`, and up
      to 100 `examples`. Each example has `place`, `texts`, `truth`, `first` and `prediction`.

    If the models' labels differ, they are compared on the rows whose labels they all know. Macro F1 is then
    taken over the shared labels, and has no interval. `other_labels` lists each remaining `label`, with its
    `rows` and each model's `f1`, which is None for a model that lacks the label.

    Args:
        models: The models, one by one or as a list. Each is anything that `evaluate` takes.
        on: The labelled rows: a file, a glob, a folder, a list of these, or a table.
        text_steps: As in `evaluate`, for all the models. If they differ, load each with `load_model`.
        preprocess: As in `evaluate`, for all the models.

    Returns:
        The number of `rows`, the main `metric`, the `models` and the `other_labels`. `seen_rows` and
        `include_seen` are as in `evaluate`, for the rows that any of the models has learnt from.
    """
    options = load_settings(CompareSettings, **settings)
    only_warnings(options.quiet)
    given: list[Any] = [
        one for item in models for one in (item if isinstance(item, list | tuple) else [item])
    ]
    if len(given) < 2:
        raise TextprepError("compare needs two or more models. To score one, use evaluate.")
    loaded = [open_model(model, options, text_steps, preprocess) for model in given]
    names = [str(model.files) for model in loaded]
    tasks = [model.spec.task for model in loaded]
    task = common_task(tasks)
    known = [LabelMap.of(own).onto(task).known for own in tasks]
    shared = sorted(set(known[0]).intersection(*known))
    if not shared:
        described = ", and ".join(
            f"{name} is for {own.describe()}" for name, own in zip(names, tasks, strict=True)
        )
        raise TextprepError(
            f"{described}. Only models of one task that share some labels can be compared. If the labels "
            "have been renamed, add --rename-labels OLD=NEW. Otherwise use evaluate on each model."
        )
    inputs = shared_rows(on, loaded[0].input_options(options), [model.spec.columns for model in loaded])
    outputs = [model.spec.outputs.onto(task) for model in loaded]
    labels_differ = len(shared) < len(task.labels)
    _check_has_rows(_count(inputs[0]), inputs[0], "both a text and a label")
    inputs, seen = rows_to_score(loaded, inputs, include_seen=options.include_seen)
    _check_has_rows(_count(inputs[0]), inputs[0], "a text that none of the models has learnt from")
    if labels_differ:
        task = with_labels_in(inputs[0], task)

    groups = row_groups(loaded, inputs[0])
    entries: list[dict[str, Any]] = []
    answers = []
    for model, own_outputs, rows in zip(loaded, outputs, inputs, strict=True):
        own, speed = _timed(replace(model, spec=model.spec.relabelled(replace(own_outputs, task=task))), rows)
        entries.append({"model": str(model.files), "rows_per_second": speed})
        answers.append(own)
    other_labels = _other_labels(task, answers, known, shared) if labels_differ else []
    if labels_differ:
        is_shared = has_only_labels(task, answers[0].outcomes.targets, shared)
        _check_has_rows(int(is_shared.sum()), inputs[0], "only labels that all the models know")
        answers = [own.filter(is_shared) for own in answers]
        groups = None if groups is None else groups[is_shared]

    for entry, own in zip(entries, answers, strict=True):
        scores = task.score_with_intervals(own.outcomes, groups) | seen
        entry["scores"] = (
            _of_shared_labels(scores, [task.labels[n] for n in shared]) if labels_differ else scores
        )
    tokenizer = loaded[0].spec.preprocessor.tokenizer
    for entry, other in zip(entries[1:], answers[1:], strict=True):
        entry |= _against_first(task, tokenizer, answers[0], other, (names[0], entry["model"]), groups)
        entry["differing_labels"] = differing_labels(entries[0]["scores"], entry["scores"])
        if labels_differ:
            del entry["differences"]["macro_f1"]
    return {
        "rows": scores["rows"],
        **seen,
        "metric": task.metrics[0],
        "models": entries,
        "other_labels": other_labels,
    }


def _count(rows: StoredInput) -> int:
    return sum(map(len, rows.blocks.frames()))


def _check_has_rows(count: int, rows: StoredInput, what: str) -> None:
    if count < 2:
        raise TextprepError(f"{rows.source.name} needs two or more rows with {what}.")


def _other_labels(
    task: Task, answers: list[Answers], places: list[list[int]], shared: list[int]
) -> list[dict[str, Any]]:
    """For each label that some model lacks, give each model's F1 on all the rows, or None if it lacks it."""
    by_model = [task.score(own.outcomes)["per_class"] for own in answers]
    return [
        {
            "label": label,
            "rows": by_model[0][label]["rows"],
            "f1": [
                found[label]["f1"] if place in known else None
                for found, known in zip(by_model, places, strict=True)
            ],
        }
        for place, label in enumerate(task.labels)
        if place not in shared
    ]


def _of_shared_labels(scores: dict[str, Any], shared: list[str]) -> dict[str, Any]:
    """Take macro F1 over the shared labels alone, since it would count each other label as a failure."""
    per_class = {label: scores["per_class"][label] for label in shared}
    macro_f1 = fmean([found["f1"] for found in per_class.values() if found["rows"]] or [0.0])
    intervals = {name: ends for name, ends in scores["intervals"].items() if name != "macro_f1"}
    return scores | {"per_class": per_class, "macro_f1": macro_f1, "intervals": intervals}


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
    task: Task,
    tokenizer: Tokenizer,
    first: Answers,
    other: Answers,
    names: tuple[str, str],
    groups: np.ndarray | None,
) -> dict[str, Any]:
    before = first.outcomes
    after = other.outcomes
    found, metric = differences(task, before, after, groups), task.metrics[0]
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
        for row, example in zip(shown, first.examples(shown, tokenizer), strict=True)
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
