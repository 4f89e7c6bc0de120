"""All that a search settles before its first trial: its space, its data, its goal and its identity."""

import hashlib
import json
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.app.dataset import Dataset, load_dataset
from textprep.app.tuning.trial import Direction, Goal
from textprep.config.search import DEFAULT_TRIALS, PREPROCESSING, TRAINING, SearchSettings, Space, grid_of
from textprep.config.settings import TrainSettings
from textprep.errors import TextprepError
from textprep.hub import model_folder, read_config
from textprep.training.objective import LOWER_IS_BETTER, METRICS, choose_metric

logger = logging.getLogger(__name__)

_DATASETS_KEPT = 8


class Plan:
    def __init__(self, settings: SearchSettings, space: Space, *, has_hooks: bool, scratch: Path) -> None:
        self.settings, self.space = settings, space
        self._load = lru_cache(_DATASETS_KEPT)(partial(_load, settings, scratch))
        self._check_input_can_be_reread()
        self.first_params = {name: dimension.extremes()[0] for name, dimension in space.items()}
        self.first_dataset = self.dataset(self.first_params)
        self.goal = _goal(settings, space, self.first_dataset, has_hooks=has_hooks)
        self.total = _total(settings, space)
        self.identity = self._identity(self._survey())

    def dataset(self, params: Mapping[str, Any]) -> Dataset:
        """Read and tokenized once for each preprocessing. The search's own seed decides the dev rows."""
        return self._load(json.dumps({name: params[name] for name in PREPROCESSING if name in params}))

    def candidate(self, params: Mapping[str, Any], **changes: Any) -> TrainSettings:
        return self.settings.for_training(**{"metric": self.goal.metric, **params, **changes})

    def _variations(self) -> Iterator[dict[str, Any]]:
        """Every choice and both ends of every range, one setting at a time."""
        for name, dimension in self.space.items():
            for value in dimension.extremes():
                yield {**self.first_params, name: value}

    def _survey(self) -> str:
        """Refuse values that the model or the data rule out, and return a fingerprint of the data."""
        digests: dict[str, str] = {}
        for params in self._variations():
            dataset = self.dataset(params)
            _check_fit(self.candidate(params), dataset)
            preprocessing = repr([params.get(name) for name in PREPROCESSING])
            digests[preprocessing] = digests.get(preprocessing) or _digest(dataset)
        return hashlib.sha256("".join(sorted(digests.values())).encode()).hexdigest()

    def _identity(self, digest: str) -> dict[str, Any]:
        """What must be the same for trials to be compared: across a resume, and between workers."""
        fixed = anchored(self.candidate(self.first_params).model_dump(mode="json"))
        names = [name for name in (*TRAINING, "model", "max_length", "keep") if name not in self.space]
        values = {name: fixed[name] for name in names if name not in ("compile", "eval_batch_size", "seed")}
        values |= {
            "the space": {name: asdict(dimension) for name, dimension in self.space.items()},
            "the list of labels": list(self.first_dataset.task.labels),
            "sampler": self.settings.sampler,
            "score": self.goal.score,
            "direction": self.goal.direction,
        }
        return {"settings": values, "seed": self.settings.seed, "data": digest}

    def _check_input_can_be_reread(self) -> None:
        paths = [*self.settings.train, *(self.settings.dev or [])]
        varied = [name for name in PREPROCESSING if name in self.space]
        if varied and any(path == "-" or Path(path).is_fifo() for path in paths):
            raise TextprepError(f"Searching over {varied[0]} reads the data again. Give a file, not a pipe.")


def anchored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings with paths that hold from any folder."""
    values = dict(values)
    for split in ("train", "dev", "test"):
        if paths := values.get(split):
            values[split] = [p if p == "-" else str(Path(p).expanduser().absolute()) for p in paths]
    if "model" in values and (folder := model_folder(values["model"])):
        values["model"] = str(folder.resolve())
    return values


def _load(settings: SearchSettings, scratch: Path, preprocessing: str) -> Dataset:
    return load_dataset(settings.for_training(**json.loads(preprocessing)), scratch=scratch)


def _goal(settings: SearchSettings, space: Space, dataset: Dataset, *, has_hooks: bool) -> Goal:
    known = METRICS[dataset.task.kind]
    if settings.score not in (None, *known) and not has_hooks:
        raise TextprepError(
            f"--score {settings.score} does not suit {dataset.task.kind}. Use {', '.join(known)}, "
            "or in Python a name that a hook returns."
        )
    wanted = settings.metric or (settings.score if settings.score in known else None)
    metric = choose_metric(dataset.task, wanted)
    score = settings.score or metric
    usual: Direction = "minimize" if score in LOWER_IS_BETTER else "maximize"
    direction = settings.direction or usual
    if score in known and direction != usual:
        logger.warning("--direction %s looks for the candidate with the worst %s.", direction, score)
    return Goal(score, direction, metric, score == metric and direction == usual and "metric" not in space)


def _total(settings: SearchSettings, space: Space) -> float:
    if settings.sampler != "grid":
        return settings.trials or (math.inf if settings.timeout else DEFAULT_TRIALS)
    points = math.prod(map(len, grid_of(space).values()))
    if settings.trials and settings.trials > points:
        logger.warning("The grid has only %d points, so there will be no more trials than that.", points)
    return min(points, settings.trials or points)


def _check_fit(settings: TrainSettings, dataset: Dataset) -> None:
    if dataset.dev is None:
        raise TextprepError("A search needs rows to score. Give --dev, or raise --dev-fraction.")
    choose_metric(dataset.task, settings.metric)
    layers = read_config(settings.model).get("num_hidden_layers", math.inf)
    if settings.freeze_layers > layers:
        raise TextprepError(f"Cannot freeze {settings.freeze_layers} layers: {settings.model} has {layers}.")
    if settings.max_tokens and settings.max_tokens < dataset.longest_row:
        raise TextprepError(
            f"The longest row has {dataset.longest_row} tokens, over max_tokens {settings.max_tokens}. "
            "Raise max_tokens, or lower --max-length."
        )
    if settings.class_weights and dataset.task.kind == "regression":
        raise TextprepError("class_weights needs classes, but the task is regression.")


def _digest(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for rows in filter(None, (dataset.train, dataset.dev)):
        for frame in rows.frames():
            ids, targets = frame["input_ids"], frame["label"]
            targets = targets.flatten() if pa.types.is_nested(targets.type) else targets
            for values in (ids.value_lengths(), ids.flatten(), targets):
                digest.update(values.to_numpy(zero_copy_only=False).astype("<f8").data)
    return digest.hexdigest()
