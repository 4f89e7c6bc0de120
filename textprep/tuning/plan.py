"""All that a search settles before its first trial: its space, its data, its goal and its identity."""

import hashlib
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from textprep.config.settings import SearchSettings, TrainSettings
from textprep.config.topics import DEFAULT_TRIALS
from textprep.data.labelled import LabelledRows, read_labelled
from textprep.data.weights import weights_of
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.runs.recipe import Recipe
from textprep.runs.resolve import resolve
from textprep.runs.results.update import Update
from textprep.runs.run import Run
from textprep.runs.split import Split, hold_out
from textprep.tasks import Task
from textprep.tasks.cells import targets_as_numpy
from textprep.tasks.metrics import is_minimized
from textprep.tuning.space import PREPROCESSING, TRAINING, Space, candidate_settings, grid_of
from textprep.tuning.trial import Direction, Goal

logger = logging.getLogger(__name__)

_SPLITS_KEPT = 8


class Data(NamedTuple):
    rows: LabelledRows
    split: Split


class SearchPlan:
    def __init__(self, settings: SearchSettings, space: Space, *, has_hooks: bool, run: Run) -> None:
        self.settings = settings
        self.space = space
        self.title = settings.title or run.folder.path.resolve().name
        self._run = run
        self.dev_keys: pa.RecordBatch | None = None
        self._load = lru_cache(_SPLITS_KEPT)(self._read_and_split)
        varied = [name for name in PREPROCESSING if name in space]
        paths = [*settings.train, *(settings.dev or [])]
        if varied and any(path == "-" or Path(path).is_fifo() for path in paths):
            raise TextprepError(
                f"Searching over {varied[0]} reads the data more than once, but a pipe can be read only "
                "once. Give a file, not a pipe."
            )
        self.first_params = {name: dimension.extremes()[0] for name, dimension in space.items()}
        rows, split = self.data(self.first_params)
        task = rows.task
        self.goal = _goal(settings, space, task, has_hooks=has_hooks)
        self.total = _total(settings, space)
        recipe = self.recipe(self.first_params)
        self.model = str(recipe.settings.model)  # That of all trials, unless it varies.
        if update := Update.of(recipe, split, run, settings):
            update.check_forgetting()
        self.identity = self._identity(task)

    def data(self, params: Mapping[str, Any]) -> Data:
        """Read and split the rows, once for each preprocessing. All have the same dev rows."""
        return self._load(json.dumps({name: params[name] for name in PREPROCESSING if name in params}))

    def recipe(self, params: Mapping[str, Any], **changes: Any) -> Recipe:
        rows, split = self.data(params)
        recipe = self._resolve(self.candidate(params, **changes), rows)
        recipe.check_fits_a_batch(split.lengths.longest)
        return recipe

    def candidate(self, params: Mapping[str, Any], **changes: Any) -> TrainSettings:
        return candidate_settings(self.settings, **{"metric": self.goal.metric, **params, **changes})

    def _resolve(self, given: TrainSettings, rows: LabelledRows) -> Recipe:
        """Decide a trial's defaults. A trial is never fitted again, so its scores are those of its model."""
        return replace(resolve(given, rows, self._run), refits=False)

    def _read_and_split(self, preprocessing: str) -> Data:
        given = candidate_settings(self.settings, **json.loads(preprocessing), test=None)
        rows = read_labelled(given, self._run.rules, self._run.scratch)
        split = hold_out(rows, self._resolve(given, rows), self._run, like=self.dev_keys)
        if self.dev_keys is None and split.dev is not None:  # Another preprocessing gives other ids.
            self.dev_keys = split.dev_keys.drop_columns("input_key")
        return Data(rows, split)

    def _check_and_digest(self) -> str:
        """Refuse values that the model or the data rule out, and return a fingerprint of the data."""
        digests: dict[str, str] = {}
        # Every choice and both ends of every range, one setting at a time.
        for change in ({name: value} for name, one in self.space.items() for value in one.extremes()):
            params = self.first_params | change
            split = self.data(params).split
            if split.dev is None:
                raise TextprepError(
                    "A search needs dev rows to score its trials. Give --dev, or raise --dev-fraction."
                )
            self.recipe(params)  # It refuses settings that clash.
            preprocessing = repr([params.get(name) for name in PREPROCESSING])
            digests[preprocessing] = digests.get(preprocessing) or _digest(split)
        return hashlib.sha256("".join(sorted(digests.values())).encode()).hexdigest()

    def _identity(self, task: Task) -> dict[str, Any]:
        """Return what must be the same for trials to be compared: across a resume, and between workers."""
        digest = self._check_and_digest()
        fixed = self.candidate(self.first_params).model_dump(mode="json")
        fixed |= {"model": self.model, "method": self.settings.method}
        names = [name for name in (*TRAINING, "model", "max_length", "keep") if name not in self.space]
        values = {name: fixed[name] for name in names if name not in ("compile", "eval_batch_size", "seed")}
        values |= {
            "the space": {name: asdict(dimension) for name, dimension in self.space.items()},
            "the list of labels": list(task.labels),
            "sampler": self.settings.sampler,
            "score": self.goal.score,
            "direction": self.goal.direction,
        }
        return {"settings": values, "seed": self.settings.seed, "data": digest}


def _goal(settings: SearchSettings, space: Space, task: Task, *, has_hooks: bool) -> Goal:
    known = task.metrics
    if settings.score not in (None, *known) and not has_hooks:
        raise TextprepError(
            f"--score {settings.score} does not suit {task.kind}. Use {', '.join(known)}, "
            "or in Python a name that a hook returns."
        )
    wanted = settings.metric or (settings.score if settings.score in known else None)
    metric = task.choose_metric(wanted)
    score = settings.score or metric
    usual: Direction = "minimize" if is_minimized(score) else "maximize"
    direction = settings.direction or usual
    if score in known and direction != usual:
        problem = f"--direction {direction} looks for the trial with the worst {score}."
        if not settings.resume:
            raise TextprepError(f"{problem} Leave out --direction.")
        logger.info(problem)
    return Goal(score, direction, metric, score == metric and direction == usual and "metric" not in space)


def _total(settings: SearchSettings, space: Space) -> float:
    if settings.sampler != "grid":
        return settings.trials or (math.inf if settings.timeout else DEFAULT_TRIALS)
    points = math.prod(map(len, grid_of(space).values()))
    if settings.trials and settings.trials > points:
        logger.info("The grid has only %d points, so there will be no more trials than that.", points)
    return min(points, settings.trials or points)


def _digest(split: Split) -> str:
    digest = hashlib.sha256()
    for rows in (split.train, split.dev):
        assert isinstance(rows, Blocks)
        for frame in rows.frames():
            ids, targets = frame["input_ids"], targets_as_numpy(frame["label"])
            for values in (ids.value_lengths().to_numpy(), ids.flatten().to_numpy(), targets):
                digest.update(values.astype("<f8").data)
            if (weights := weights_of(frame)) is not None:
                digest.update(weights.astype("<f8").data)
    return digest.hexdigest()
