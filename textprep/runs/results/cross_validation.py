"""Fit a run's recipe again without some of its rows, to get honest answers for those rows."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

import numpy as np

from textprep.config.loading import changed
from textprep.data.splits.folds import FOLDS, Folds, deal_folds
from textprep.data.splits.sample import RowSample
from textprep.data.weights import rows_to_learn
from textprep.frames.blocks import store
from textprep.inference.answers import Answers, Folding
from textprep.runs.folder import read_logits
from textprep.runs.methods.base import Fitting, Learner
from textprep.runs.recipe import Recipe
from textprep.runs.results.calibration import MIN_DEV_ROWS, MIN_OUT_OF_FOLD_ROWS
from textprep.tasks.classification import Classification
from textprep.training.state import PAUSES

logger = logging.getLogger(__name__)

_MAX_ROWS_TO_FIT_AGAIN = 5000  # Unasked. Above this, few-shot holds out dev rows by default.
_MAX_FITS_FOR_SCALE = 2
_SECOND_MODEL_SHARE = 0.2
_FEWEST_SECOND_STEPS = 50
_FORMAT_VERSION = 1


def with_out_of_fold_answers(model: Learner, fitting: Fitting) -> Fitting:
    """Cross-validate where --folds asks for it, or where a small run could not be calibrated otherwise."""
    recipe = model.recipe
    if not recipe.may_cross_validate or fitting.stopped in PAUSES:
        return fitting
    sample = replace(model.split.sample, task=model.task)
    has_few_dev_rows = model.split.dev_rows < MIN_DEV_ROWS
    if recipe.folds or (recipe.method.fits_in_seconds and has_few_dev_rows):
        return replace(fitting, out_of_fold=_whole_recipe(model, sample, recipe.folds))
    if fitting.out_of_fold and not fitting.dev and model.task.has_classes:
        return replace(
            fitting, out_of_fold=_with_real_logits(fitting.out_of_fold, model, sample, fitting.progress.step)
        )
    return fitting


def further_fits(model: Learner) -> float:
    """Estimate the fitting that will follow the model's own fit, as a multiple of that fit."""
    recipe = model.recipe
    split = model.split
    refit = split.whole.lengths.rows / split.lengths.rows if split.whole else 0.0
    if not recipe.may_cross_validate or not split.sample.folds:
        return refit
    if recipe.folds or (recipe.method.fits_in_seconds and split.dev_rows < MIN_DEV_ROWS):
        return refit + (recipe.folds or FOLDS) - 1
    has_second_model = (
        recipe.method.has_sentence_head
        and split.dev is None
        and model.task.has_classes
        and split.lengths.rows <= _MAX_ROWS_TO_FIT_AGAIN
    )
    share = _SECOND_MODEL_SHARE if _has_short_second_model(recipe) else 1 - 1 / FOLDS
    return refit + (share if has_second_model else 0)


def _has_short_second_model(recipe: Recipe) -> bool:
    """Tell whether a few steps show the logits' scale. With several labels, training changes far more."""
    return recipe.further_fits_build_on_first and isinstance(recipe.task, Classification)


def _whole_recipe(model: Learner, sample: RowSample, wanted: int | None) -> Answers | None:
    folds = deal_folds(sample.task, sample.rows, sample.targets, count=wanted or FOLDS)
    if wanted and len(folds) < wanted:
        logger.warning(
            f"Only {len(folds)} of the {wanted} folds can be filled, because duplicates and groups must stay "
            "together, and rows that the starting model has learnt from are never held out."
        )
    if not folds:
        return None
    logits = folds.in_order_of_rows(
        list(_held_out_logits(model, model.recipe, sample, folds, announces=bool(wanted)))
    )
    targets = sample.targets[folds.is_scored]
    outcomes = sample.task.tuned(sample.task.outcomes(logits, targets))[1]
    rows = sample.rows.filter(folds.is_scored)
    folding = Folding("the whole recipe", len(folds))
    return Answers(outcomes, lambda: [rows], "cross_validation", logits, targets, folding)


def _with_real_logits(frozen: Answers, model: Learner, sample: RowSample, steps: int) -> Answers:
    """Add a trained model's held-out logits, since a head on frozen embeddings has another scale.

    That model may take only a share of the run's own `steps`.
    """
    sizes = np.cumsum([is_held_out.sum() for _, is_held_out in sample.folds])
    fits = 1 + int(sizes.searchsorted(MIN_OUT_OF_FOLD_ROWS))
    if fits > min(len(sizes), _MAX_FITS_FOR_SCALE) or model.split.lengths.rows > _MAX_ROWS_TO_FIT_AGAIN:
        return frozen
    logger.info("To calibrate the probabilities, a second model is trained without a fifth of the rows.")
    recipe = model.recipe
    if _has_short_second_model(recipe):
        steps = min(steps, max(round(_SECOND_MODEL_SHARE * steps), _FEWEST_SECOND_STEPS))
        recipe = replace(recipe, settings=changed(recipe.settings, max_steps=steps))
    logits = list(islice(_held_out_logits(model, recipe, sample, sample.folds, announces=False), fits))
    targets = [sample.targets[is_held_out] for _, is_held_out in islice(sample.folds, fits)]
    return replace(frozen, logits=np.concatenate(logits), logit_targets=np.concatenate(targets))


def _held_out_logits(
    model: Learner, recipe: Recipe, sample: RowSample, folds: Folds, *, announces: bool
) -> Iterator[np.ndarray]:
    for number, (is_learnt, is_held_out) in enumerate(folds, 1):
        if announces:
            logger.info(f"Fold {number} of {len(folds)} holds out {is_held_out.sum():,} rows.")
        learnt = replace(sample, rows=sample.rows.filter(is_learnt))
        # The totals stay those of all the rows, so that every fold standardises numeric labels alike.
        split = replace(
            model.split,
            train=store([rows_to_learn(learnt.rows)]),
            sample=learnt,
            test=None,
            whole=None,
        )
        with ExitStack() as cleanup:
            run = replace(model.run, folder=model.run.folder.for_fold(number), cleanup=cleanup)
            fold_model = type(model)(replace(recipe, folds=None), split, run)
            logits = _fit_or_read(fold_model, replace(sample, rows=sample.rows.filter(is_held_out)))
        yield logits


def _fit_or_read(model: Learner, held_out: RowSample) -> np.ndarray:
    """Return a fold's logits. A finished fold leaves only these, in a file named by all that decides them."""
    folder = model.run.folder
    ranks = model.run.ranks
    digest = hashlib.sha256(repr([_FORMAT_VERSION, model.identity]).encode())
    digest.update(held_out.rows["input_key"].to_numpy().tobytes())
    path = folder.folds / f"{digest.hexdigest()[:32]}.npz"
    if (stored := ranks.on_main(lambda: read_logits(path))) is not None:
        logger.info("This fold was finished before.")
        return stored
    model.fit(())
    logits = model.predictor(model.training_spec).logits(held_out.ids)
    ranks.on_main(lambda: folder.write_logits(path, logits))
    ranks.on_main(lambda: folder.remove(folder.checkpoints))
    return logits
