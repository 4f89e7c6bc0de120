"""Fit a trained model's temperature and threshold to the dev rows, and note how sure it is of them."""

import math
from dataclasses import replace

import numpy as np

from textprep.inference.model_folder import FEWEST_HELD_OUT, ModelSpec
from textprep.tasks import Outcomes, Task
from textprep.training.loop import Loop

_FEWEST_ROWS = 200
_MOST_QUANTILES = 199
_COLDEST, _HOTTEST = 0.1, 10.0


def calibrate(loop: Loop, spec: ModelSpec, *, has_labels: bool) -> tuple[ModelSpec, Outcomes]:
    """Returns the dev outcomes of the model as it will be saved. The temperature is folded into its head."""
    assert loop.best and loop.plan.evaluate
    task, model, (outcomes, logits, rows) = loop.plan.task, loop.stepper.model, loop.best
    # At a given threshold, a temperature would change the answers that the best step was chosen by.
    # Fitted to a teacher's answers, it would make the student surer than the teacher is.
    if (
        task.has_classes
        and has_labels
        and len(outcomes.targets) >= _FEWEST_ROWS
        and not loop.settings.threshold
    ):
        temperature = fit_temperature(task, logits, outcomes.targets[rows])
        model.rescale_outputs(1 / temperature, 0)
        logits = logits / temperature
        has_every_row = len(rows) == len(outcomes.targets)
        outcomes = task.outcomes(logits, outcomes.targets) if has_every_row else loop.plan.evaluate(model)[0]
    task, outcomes = task.tuned(outcomes)
    spec = replace(spec, task=replace(spec.task, threshold=task.threshold))
    if task.has_classes and len(logits) >= FEWEST_HELD_OUT:
        count = min(len(logits), _MOST_QUANTILES)
        quantiles = np.quantile(
            task.sureness(logits), np.arange(1, count + 1) / (count + 1), method="weibull"
        )
        spec = replace(spec, sureness=tuple(quantiles.round(5).tolist()))
    return spec, outcomes


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """The one with the least loss, where one row's worth of doubt is added to the targets.

    Without that doubt, dev rows that are all right would drive every probability to 0 or 1.
    """
    doubt = task.trivial_logits(targets)[None]
    soft = (len(targets) * task.as_matrix(targets) + task.probabilities(doubt)) / (len(targets) + 1)
    low, high = _COLDEST, _HOTTEST
    for _ in range(16):  # The loss is convex in 1 / temperature, and this sum is its slope.
        middle = math.sqrt(low * high)
        slope = ((task.probabilities(logits / middle) - soft) * logits).sum(dtype=np.float64)
        low, high = (middle, high) if slope > 0 else (low, middle)
    return math.sqrt(low * high)
