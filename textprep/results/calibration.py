"""Fit a model's temperature and threshold to its held-out answers, and note how sure it is of them."""

import math
from dataclasses import replace

import numpy as np

from textprep.inference.answers import Answers
from textprep.inference.model_folder import FEWEST_HELD_OUT, ModelSpec
from textprep.methods.base import Method
from textprep.tasks import Task

_MIN_ROWS_FOR_TEMPERATURE = 200
_MAX_QUANTILES = 199
_COLDEST = 0.1
_HOTTEST = 10.0


def calibrate(
    model: Method, answers: Answers | None, *, has_labels: bool
) -> tuple[ModelSpec, Answers | None]:
    """Return the model as it will be saved, and its answers then. The temperature is folded into its head.

    Without `has_labels` the targets are a teacher's answers, and a temperature fitted to those would make the
    student surer than its teacher.
    """
    recipe = model.recipe
    spec = ModelSpec(recipe.task, recipe.preprocessor, recipe.columns, recipe.needs_preprocess)
    spec = replace(spec, is_ngrams=recipe.method == "ngrams")
    if answers is None:
        threshold = recipe.task.threshold or recipe.inherited_threshold
        return replace(spec, task=replace(recipe.task, threshold=threshold)), None

    # At a given threshold, a temperature would change the answers that the best step was chosen by.
    if has_labels and not recipe.settings.threshold:
        answers = _with_temperature(model, answers)
    task, outcomes = model.task.tuned(answers.outcomes)
    spec = replace(spec, task=replace(recipe.task, threshold=task.threshold))
    if task.has_classes and answers.logits is not None and len(answers.logits) >= FEWEST_HELD_OUT:
        count = min(len(answers.logits), _MAX_QUANTILES)
        shares = np.arange(1, count + 1) / (count + 1)
        quantiles = np.quantile(task.sureness(answers.logits), shares, method="weibull")
        spec = replace(spec, sureness=tuple(quantiles.round(5).tolist()))
    return spec, replace(answers, outcomes=outcomes)


def _with_temperature(model: Method, answers: Answers) -> Answers:
    task = model.task
    targets = answers.outcomes.targets
    if answers.logits is None or not task.has_classes or len(targets) < _MIN_ROWS_FOR_TEMPERATURE:
        return answers
    temperature = fit_temperature(task, answers.logits, targets[answers.logit_rows])
    model.scale_logits(1 / temperature)
    logits = answers.logits / temperature
    if len(logits) < len(targets):
        return model.answer_dev_rows()
    return replace(answers, outcomes=task.outcomes(logits, targets), logits=logits)


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """Find the temperature with the least loss, after adding one row's worth of doubt to the targets.

    Without that doubt, dev rows that are all right would drive every probability to 0 or 1.
    """
    doubt = task.trivial_logits(targets)[None]
    soft = (len(targets) * task.as_matrix(targets) + task.probabilities(doubt)) / (len(targets) + 1)
    low = _COLDEST
    high = _HOTTEST
    for _ in range(16):  # The loss is convex in 1 / temperature, and this sum is its slope.
        middle = math.sqrt(low * high)
        slope = ((task.probabilities(logits / middle) - soft) * logits).sum(dtype=np.float64)
        if slope > 0:
            low = middle
        else:
            high = middle
    return math.sqrt(low * high)
