"""Tokenize a run's rows, and decide which of them are held out."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from textprep.data.inputs import text_columns, with_targets
from textprep.data.labelled import LabelledRows, StoredRows
from textprep.data.prepared import Preparation
from textprep.data.preprocessor import LengthCounts
from textprep.data.splits.dev_rows import DevChooser, same_rows_as, wanted_dev_rows
from textprep.data.splits.history import History, write_history
from textprep.data.splits.keys import KeyMaker, all_keys, key_columns
from textprep.data.splits.overlap import SeenRows, filtered
from textprep.data.splits.sample import RowSample, Sampler, check_fits_in_one_sample
from textprep.data.weights import WEIGHT_COLUMN, rows_to_learn, weights_or_ones
from textprep.errors import TextprepError, listed
from textprep.frames.blocks import Blocks, store
from textprep.frames.options import FRAME_ROWS
from textprep.runs.guesses import Guesses, guess
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.runs.scored_rows import CheckedTest, checked_test, seen_dev_rows
from textprep.runs.starting_model import record_of
from textprep.runs.suspects import drop_suspects, why_not_to_drop
from textprep.steps.columns import assign
from textprep.steps.ragged import Ragged
from textprep.tasks.cells import targets_as_numpy

if TYPE_CHECKING:
    from torch.utils.data import IterDataPipe

logger = logging.getLogger(__name__)

Frames = Callable[[], Iterable[pa.RecordBatch]]


@dataclass(frozen=True)
class Split:
    """A run's rows, with `input_ids` and with targets as `label`. Dev rows also keep texts and origin."""

    train: "Blocks | IterDataPipe"
    dev: "Blocks | IterDataPipe | None"
    lengths: LengthCounts  # This and the next three describe the training rows.
    totals: np.ndarray  # By `Task.totals`.
    sample: RowSample
    train_keys: Blocks
    # Of all the held-out rows. Where `dev` may lack some of them, the column `is_seen` marks those.
    dev_keys: pa.RecordBatch
    history: History  # That of the starting model.
    split_by: dict[str, str] = field(default_factory=dict)
    test: CheckedTest | None = None
    seen_dev: SeenRows | None = None
    whole: "Split | None" = None  # The same rows with none held out, if the run is to be fitted again.
    suspects: pa.RecordBatch | None = None  # The rows that --drop-suspects has left out.
    guesses: Guesses | None = None  # What --label-descriptions has added to the training rows.

    @classmethod
    def of(
        cls,
        train: "Blocks | IterDataPipe",
        dev: "Blocks | IterDataPipe | None",
        train_frames: Iterable[pa.RecordBatch],
        dev_frames: Iterable[pa.RecordBatch],
        recipe: Recipe,
        scratch: Path | None,
    ) -> Self:
        """Describe the two sides in one pass over their frames, which have the key columns too."""
        history = starting_history(recipe)
        lengths = LengthCounts.of(recipe.preprocessor)
        sampler = Sampler(recipe.task, recipe.preprocessor.tokenizer, keeps_all=bool(recipe.folds))
        totals = np.zeros(1)

        def described() -> Iterator[pa.RecordBatch]:
            nonlocal totals
            for frame in recipe.task.in_slices(train_frames):
                learnt = rows_to_learn(frame)
                totals = totals + recipe.task.totals(targets_as_numpy(learnt["label"]))
                lengths.add(learnt["input_ids"])
                sampler.add(frame, targets_as_numpy(frame["label"]))
                # The model has not been told a guessed row's label, so that row can still be scored.
                yield key_columns(frame[:0] if "is_guessed" in frame.schema.names else frame)

        # Keys are read only in order, so large blocks serve.
        train_keys = store(described(), frame_rows=4 * FRAME_ROWS, folder=scratch)
        dev_keys = all_keys(dev_frames)
        return cls(train, dev, lengths, totals, sampler.sample(history), train_keys, dev_keys, history)

    @property
    def dev_rows(self) -> int:
        """The number of dev rows that are scored."""
        return int(self.seen_dev.is_scored.sum()) if self.seen_dev else len(self.dev_keys)

    @property
    def dev_entries(self) -> dict[str, Any]:
        """What the dev scores say of the seen rows, if there are any."""
        return self.seen_dev.entries if self.seen_dev and self.seen_dev.is_seen.any() else {}

    def learnt(self) -> Iterator[pa.RecordBatch]:
        """Give the keys of the rows that the run's model learns from, or that its starting model has."""
        return chain(self.history.learnt(), self.train_keys.frames())

    @property
    def training_data(self) -> str:
        """What messages call the rows of `learnt`."""
        return "the training data of this run or its starting model" if self.history else "the training data"

    def counting_seen_dev_rows(self) -> Self:
        """Count the seen rows of a user's dev graph. They cannot be taken out of its batches."""
        seen = SeenRows.among(self.dev_keys, self.learnt(), is_included=True)
        seen.check("dev", self.training_data, "Remove them from the dev graph.")
        return replace(self, seen_dev=seen)

    def warn_of_gaps(self, start: object) -> None:
        """Say what is not known of the starting model's rows, where that could make a score too high."""
        unknown = {"rows": "the rows", "group": "the groups of the rows", "time": "the times of the rows"}
        for gap, what in unknown.items():
            if gap in self.history.gaps and gap in ("rows", *self.split_by):
                logger.warning(
                    f"textprep has no record of {what} that {start} has learnt from, so the scored rows may "
                    "overlap with that model's training data, and the scores may be too high. To be sure, "
                    "score rows that are wholly new to that model."
                )
                break

    def write_history(self, path: Path) -> None:
        """Store what the run's model will have met, including what its starting model had learnt."""
        write_history(path, self.learnt(), [self.dev_keys], self.split_by, self.history.gaps)


def hold_out(rows: LabelledRows, recipe: Recipe, run: Run, *, like: pa.RecordBatch | None = None) -> Split:
    """Divide the rows into those to learn from and those to judge by, so that no score flatters.

    With `like`, the dev rows are those that have its keys, so that two splits can be compared.
    """
    scratch = run.scratch
    if recipe.folds:
        check_fits_in_one_sample(rows.count, recipe.task)
    drops_suspects = dict(recipe.settings).get("drop_suspects")
    if drops_suspects and (reason := why_not_to_drop(rows.task, rows.columns, rows.labelled_count)):
        raise TextprepError(f"Leave out --drop-suspects: {reason}.")
    train_cells, dev_cells = divide(rows.only_labelled(scratch), recipe, starting_history(recipe), run, like)
    # A decimal mark that was found in the training file says nothing of other files.
    dev = store(with_targets(dev_cells(), recipe.task if rows.dev else rows.task), folder=scratch)
    cleaned = suspects = None
    if drops_suspects:
        cleaned, suspects = drop_suspects(with_targets(train_cells(), rows.task), rows, recipe, run)

    def labelled() -> Iterable[pa.RecordBatch]:
        return [cleaned] if cleaned else with_targets(train_cells(), rows.task)

    guesses = guess(labelled(), rows, recipe, run) if rows.descriptions else None
    added = guesses.frames if guesses else []
    split = checked_split(lambda: chain(labelled(), added), dev.frames, dev, rows, recipe, scratch, like)
    return replace(split, suspects=suspects, guesses=guesses)


def divide(
    rows: LabelledRows, recipe: Recipe, history: History, run: Run, like: pa.RecordBatch | None = None
) -> tuple[Frames, Frames]:
    """Return the training rows and the dev rows, tokenized and with keys. Their labels are still cells."""
    settings = recipe.settings
    scratch = run.scratch
    add_keys = KeyMaker(settings.seed)

    def encoded_frames(stored: StoredRows, name: str) -> Iterator[pa.RecordBatch]:
        # An n-gram model reads whole texts, and tokenizing them again takes it little time.
        has_ids = (
            recipe.method.has_encoder
            and bool(stored.prepared.records)
            and stored.prepared.fits(
                Preparation.of(recipe.preprocessor, stored.columns, str(recipe.start)),
                any_tokenizer=recipe.is_automatic or settings.resume,
                any_settings=record_of(recipe.start) is not None,
            )
        )
        for frame in stored.blocks.frames():
            if not (has_ids and "input_ids" in frame.schema.names):
                frame = assign(frame, input_ids=recipe.preprocessor(text_columns(frame)))
            recipe.check_ids(Ragged.of(frame["input_ids"], "Training", "ids"), name)
            yield add_keys(frame)

    encoded = store(encoded_frames(rows.train, "train"), folder=scratch)
    given_dev = store(encoded_frames(rows.dev, "dev"), folder=scratch).frames if rows.dev else None
    add_keys.report()
    if given_dev:
        return encoded.frames, given_dev
    if not recipe.dev_fraction:
        return encoded.frames, lambda: []
    like = like or _resumed_dev_keys(encoded, recipe, run)
    is_stratified = rows.needs_labels or recipe.rules.compares_model_inputs
    chooser = DevChooser(
        encoded, rows.count, recipe.dev_fraction, rows.task, recipe.rules, history, is_stratified
    )
    is_dev = same_rows_as(like) if like else chooser.choose()
    return (
        lambda: (frame.filter(~is_dev(frame)) for frame in encoded.frames()),
        lambda: (frame.filter(is_dev(frame)) for frame in encoded.frames()),
    )


def _resumed_dev_keys(rows: Blocks, recipe: Recipe, run: Run) -> pa.RecordBatch | None:
    """Return the keys of the dev rows that a resumed run began with, if the rows and the share still fit.

    If they do not, the run will be refused, and a fresh split lets the message name what has changed.
    """
    keys = run.resumed_dev_keys
    if keys is None or run.resumed_settings.get("dev_fraction") != recipe.dev_fraction:
        return None
    is_dev = same_rows_as(keys)
    return keys if sum(is_dev(frame).sum() for frame in rows.frames()) == len(keys) else None


def checked_split(
    train_frames: Frames,
    dev_to_learn: Frames,
    dev: Blocks,
    rows: LabelledRows,
    recipe: Recipe,
    scratch: Path | None,
    like: pa.RecordBatch | None = None,
) -> Split:
    """Make the `Split` of rows that have their targets, and check that its scored rows are new.

    `dev_to_learn` gives the dev rows with the targets that they would have as training rows.
    """
    is_weighted = any(dict(recipe.settings).get(name) for name in ("weight_column", "drop_suspects"))

    def described(frames: Frames, dev: Blocks | None) -> Split:
        frames = _with_mean_weight_of_one(frames) if is_weighted else frames
        train = store(map(rows_to_learn, frames()), folder=scratch)
        split = Split.of(train, dev, frames(), dev.frames() if dev else (), recipe, scratch)
        sample = split.sample
        if rows.descriptions:  # Every label has shaped the guesses, so no fold would be new to its model.
            sample = replace(sample, rows=assign(sample.rows, is_learnt=np.ones(len(sample), bool)))
        return replace(split, sample=sample, split_by=rows.split_by)

    split = described(train_frames, dev if dev.count else None)
    if recipe.refits and dev.count:
        split = replace(split, whole=described(lambda: chain(train_frames(), dev_to_learn()), None))
    split.lengths.report()
    split.warn_of_gaps(recipe.start)
    if dev.count:
        seen = seen_dev_rows(split, recipe, like, is_given=rows.dev is not None)
        split = replace(split, dev_keys=assign(split.dev_keys, is_seen=seen.is_seen), seen_dev=seen)
        if not seen.is_scored.all():
            split = replace(split, dev=store(filtered(dev.frames(), seen.is_scored), folder=scratch))
        if rows.split_by and not rows.dev:
            _describe_unstratified(split, dev, recipe)
    elif rows.descriptions:
        if not (rows.test and rows.test.source.columns.labels):
            logger.info(
                "No labelled rows are held out, so the model will not be scored. To score it, give labelled "
                "rows as --dev or --test."
            )
    elif np.asarray(split.sample.rows["is_learnt"]).any() and not split.sample.folds:
        logger.warning(
            f"{recipe.start} has already learnt from these rows or their groups, so no dev rows are held "
            "out and the new model will not be evaluated. To evaluate the new model, pass --dev with rows "
            "that the starting model has not seen."
        )
    elif recipe.dev_fraction:
        logger.warning("There are too few rows to hold any out, so the model will not be evaluated.")
    return replace(split, test=checked_test(rows.test, split.whole or split, recipe) if rows.test else None)


def _with_mean_weight_of_one(frames: Frames) -> Frames:
    """Scale the weights, so that only their ratios matter. A row that has no weight yet counts as 1."""
    total, count = np.sum(
        [(weights.sum(), (weights > 0).sum()) for weights in map(weights_or_ones, frames())], axis=0
    )
    mean = total / count
    return lambda: (assign(frame, **{WEIGHT_COLUMN: weights_or_ones(frame) / mean}) for frame in frames())


def starting_history(recipe: Recipe) -> History:
    """Return the rows that the run's first weights have met. Only an encoder starts from any weights."""
    has_met_rows = recipe.method.has_encoder and recipe.rules.avoids_learnt_rows
    return History.of(recipe.start) if has_met_rows else History()


def _describe_unstratified(split: Split, dev: Blocks, recipe: Recipe) -> None:
    """Log how many rows a split by group or by time holds out, and warn if it came out badly.

    Such a split cannot be cut at any size, nor give each class its share.
    """
    task = recipe.task
    by = " and ".join(split.split_by)
    held = len(split.dev_keys)
    rows = held + split.lengths.rows
    wanted = wanted_dev_rows(rows, recipe.dev_fraction)
    message = f"The split by {by} holds out {held:,} of {rows:,} rows"
    if wanted / 2 - 1 <= held <= 2 * wanted + 1 or split.history.paths:
        logger.info(f"{message}.")
    else:
        logger.warning(f"{message}, not about {wanted:,.0f}, since large sets of rows must stay together.")
    dev_totals = sum(task.totals(targets_as_numpy(frame["label"])) for frame in dev.frames())
    if task.has_classes and len(unseen := np.flatnonzero((dev_totals > 0) & (split.totals == 0))):
        problem = (
            f"Only dev rows have the labels {listed([task.labels[n] for n in unseen], 10)} after the split "
            f"by {by}, so the scored model cannot learn them."
        )
        if split.whole:
            logger.info(problem)
        else:
            logger.warning(f"{problem} For a model that does, use train, with --dev-fraction 0.")
