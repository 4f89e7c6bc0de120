"""A run that starts from a trained model: refuse to forget, and compare the new model with the old."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from textprep.base.notices import without_notices
from textprep.config.loading import read_config_file
from textprep.config.settings import TrainSettings
from textprep.config.values import TABLE
from textprep.data.inputs import text_columns
from textprep.data.splits.history import History
from textprep.data.splits.keys import DUPLICATE_KEYS, KeyMaker, Matches, all_keys, key_columns
from textprep.errors import TextprepError, for_shell, listed
from textprep.inference.answers import Answers
from textprep.inference.predictor import Predictor
from textprep.runs.recipe import Recipe
from textprep.runs.results.baselines import brief_scores
from textprep.runs.run import Run
from textprep.runs.split import Split
from textprep.runs.starting_model import record_of
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.comparison import differences, has_only_labels
from textprep.tasks.label_map import DROPPED, LabelMap

if TYPE_CHECKING:
    from textprep.model.devices import Hardware

logger = logging.getLogger(__name__)

_MAX_COMPARED_ROWS = 3000
_MAX_REPORTED_LABELS = 10
_SAMPLED_KEYS = 50_000


@dataclass(frozen=True)
class Update:
    recipe: Recipe
    split: Split
    files: list[str]  # Those of --train.
    may_forget: bool
    old_labels: LabelMap  # From the starting model's outputs to its labels, with --rename-labels applied.
    history: History
    may_be_replaced: bool  # Whether the run may have put its own model in the starting model's place.

    @classmethod
    def of(cls, recipe: Recipe, split: Split, run: Run, given: TrainSettings) -> Self | None:
        """Describe the update, or return None unless the starting model has some of the run's labels."""
        old = recipe.old_labels
        if not (old and old.onto(recipe.task).known and recipe.rules.avoids_learnt_rows):
            return None
        start = recipe.start.folder
        is_in_place = start is not None and start.resolve() == run.folder.model.resolve()
        may_be_replaced = is_in_place and run.folder.is_resumed
        may_forget = given.allow_forgetting or bool(run.resumed_settings)  # It was checked when it began.
        return cls(recipe, split, given.train, may_forget, old, History.of(recipe.start), may_be_replaced)

    @property
    def dropped_labels(self) -> list[str]:
        places = LabelMap.of(self.old_labels.task).onto(self.recipe.task).places
        return [name for name, at in zip(self.old_labels.task.labels, places, strict=True) if at == DROPPED]

    def check_forgetting(self) -> None:
        """Refuse rows that would make one of textprep's models forget labels, or most of what it learnt."""
        start = self.recipe.start
        if dropped := self.dropped_labels:
            problem = (
                f"The training rows lack {len(dropped):,} of the labels that {start} knows "
                f"({listed(dropped, 10)}), so the new model forgets them."
            )
            renaming = " If those labels have new names, add --rename-labels OLD=NEW."
        elif self.history and (share := self._share_of_old_rows()) < 0.5:
            problem = (
                f"The training rows include only {share:.0%} of the rows that {start} has learnt from, so "
                "the new model forgets much of what those taught."
            )
            renaming = ""
        else:
            return
        # Of another tool's classifier, the user has no old rows to give.
        is_ours = bool(self.history) or record_of(start) is not None
        if is_ours and self.recipe.rules.inherits_safeguards and not self.may_forget:
            raise TextprepError(
                f"{problem}{renaming} Give the old rows together with the new ones: --train "
                f"{self._old_and_new_files()}\nIf the model should forget, add --allow-forgetting."
            )
        logger.info(problem)

    def load_old_model(self, hardware: "Hardware | None") -> Predictor | None:
        """Load the starting model for the new labels, if it can be compared fairly with the new model."""
        settings = self.recipe.settings
        if not self.history or not (self.split.test or self.split.dev):
            return None
        if self.may_be_replaced:
            logger.info("The new model is not compared with the old one, which this run may have replaced.")
            return None
        steps = settings.text_steps if any("function" in step for step in settings.text_steps or ()) else None
        try:
            with without_notices():
                old = Predictor.load(self.recipe.start, settings, hardware, text_steps=steps)
        except TextprepError as problem:
            logger.warning("The new model is not compared with the old one. %s", problem)
            return None
        return replace(old, spec=old.spec.relabelled(self.old_labels.onto(self.recipe.task)))

    def compare(self, old_model: Predictor, answers: Answers | None, task: Task) -> dict[str, Any]:
        """Score both models on the rows that neither has learnt from, and whose labels both know.

        `task` is that of the new model's `answers`.
        """
        shared = self.old_labels.onto(self.recipe.task).known
        found: dict[str, Any] = {
            "new_labels": [name for place, name in enumerate(task.labels) if place not in shared],
            "dropped_labels": self.dropped_labels,
            "rows": 0,
        }
        self._report_new_labels(answers, task, shared)
        rows = np.empty(0, np.int64) if answers is None else self._fair_rows(answers, task, shared)
        if answers is None or len(rows) < 2:
            logger.info("The new model is not compared with the old one: no scored rows are new to both.")
            return found
        logits = old_model.logits(old_model.spec.preprocessor(text_columns(answers.take(rows))))
        threshold = old_model.spec.task.threshold
        new = answers.outcomes.take(rows)
        old = replace(task, threshold=threshold).outcomes((logits - task.center) / task.spread, new.targets)
        metric = task.metrics[0]
        difference = differences(task, old, new)[metric]
        scores = {name: brief_scores(task, one)[metric] for name, one in (("old", old), ("new", new))}
        low, high = difference["interval"]
        logger.info(
            f"On {len(rows):,} {answers.source} rows that are new to both models, and whose labels both "
            f"know, {metric} went from {scores['old']:.4f} to {scores['new']:.4f} "
            f"(95% interval of the change: {low:+.4f} to {high:+.4f})."
        )
        return found | {
            "rows": len(rows),
            "source": answers.source,
            "metric": metric,
            **scores,
            "difference": difference,
        }

    def _report_new_labels(self, answers: Answers | None, task: Task, shared: list[int]) -> None:
        """Log each new label's F1. It often has few rows, so the overall scores would hide a failure."""
        new = [place for place in range(len(task.labels)) if place not in shared]
        by_label = task.score(answers.outcomes).get("per_class", {}) if answers and new else {}
        for place in new[:_MAX_REPORTED_LABELS]:
            line = f"The new label {task.labels[place]!r} has {self.split.totals[place]:,.0f} training rows"
            if answers and (scores := by_label.get(task.labels[place])) and scores["rows"]:
                line += f", and an F1 of {scores['f1']:.2f} on {scores['rows']:,} {answers.source} rows"
            logger.info("%s.", line)

    def _fair_rows(self, answers: Answers, task: Task, shared: list[int]) -> np.ndarray:
        add_keys = KeyMaker(requires_times=False)
        keys = all_keys(
            frame if "text_key" in frame.schema.names else add_keys(self._with_ids(frame))
            for frame in answers.frames()
        )
        is_fair = has_only_labels(task, answers.outcomes.targets, shared) & ~self.history.has_learnt(keys)
        is_fair &= ~Matches(keys).search(self.split.train_keys.frames()).sharing([*DUPLICATE_KEYS, "group"])
        return np.random.default_rng(0).permutation(np.flatnonzero(is_fair))[:_MAX_COMPARED_ROWS]

    def _with_ids(self, frame: pa.RecordBatch) -> pa.RecordBatch:
        return assign(frame, input_ids=self.recipe.preprocessor(text_columns(frame)))

    def _share_of_old_rows(self) -> float:
        """Estimate the share of the old rows that are trained on again, from those with the lowest keys."""
        sample = None
        for frame in self.history.learnt():
            frame = key_columns(frame).select(DUPLICATE_KEYS)
            sample = frame if sample is None else pa.concat_batches([sample, frame])
            sample = sample.sort_by("text_key")[:_SAMPLED_KEYS]
        if not sample:
            return 1.0
        return float(Matches(sample).search(self.split.train_keys.frames()).sharing(DUPLICATE_KEYS).mean())

    def _old_and_new_files(self) -> str:
        old: list[str] = []
        if self.history and (path := self.history.paths[0].with_name("settings.json")).is_file():
            old = read_config_file(path).get("train") or []
        new = [path for path in self.files if path not in old]
        if not (old and new) or {TABLE, "-"} & {*old, *new}:
            return "OLD_FILE NEW_FILE"
        return " ".join(map(for_shell, [*old, *new]))
