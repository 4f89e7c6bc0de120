"""Draw a trial's settings. A draw is seeded by the trial's number, so no two workers repeat each other."""

import itertools
import json
import random
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from textprep.tuning.space import OneOf, Range, Space, grid_of, tidy

# TPE needs some results to learn from. Optuna's 10 would be half of a usual search.
_RANDOM_TRIALS = 5


class Sampling:
    def __init__(self, space: Space, *, sampler: str, seed: int) -> None:
        self._space, self._sampler, self._seed = space, sampler, seed
        self._points: list[dict[str, Any]] = []
        if sampler == "grid":
            grid = grid_of(dict(sorted(space.items())))
            self._points = [dict(zip(grid, at, strict=True)) for at in itertools.product(*grid.values())]
            random.Random(seed).shuffle(self._points)  # A part of a grid should be a fair sample of it.

    def draw(self, trial: optuna.Trial) -> dict[str, Any]:
        """Draw a value for each setting in the space. An interrupted trial keeps the values it had."""
        trial.study.sampler = self._sampler_for(trial.number)
        return {name: _suggest(trial, name, dimension) for name, dimension in self._space.items()}

    def _sampler_for(self, number: int) -> BaseSampler:
        if self._sampler == "grid":
            return _Point(self._points[number])
        seed = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        if self._sampler == "random":
            return RandomSampler(seed)
        return TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)


class _Point(RandomSampler):
    """One point of a grid. Optuna's own GridSampler works only inside `Study.optimize`."""

    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__()
        self._params = params

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        return _storable(self._params[param_name])


def _suggest(trial: optuna.Trial, name: str, dimension: OneOf | Range) -> Any:
    if isinstance(dimension, OneOf):
        stored = [_storable(choice) for choice in dimension.choices]
        return dimension.choices[stored.index(trial.suggest_categorical(name, stored))]
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
    if isinstance(low, int):
        return trial.suggest_int(name, low, int(high), step=int(step or 1), log=log)
    return tidy(trial.suggest_float(name, low, high, step=step, log=log))


def _storable(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else value
