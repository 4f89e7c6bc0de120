"""`--method auto`: choose a method and a model from the rows."""

import logging
from dataclasses import replace

from textprep.base.hub import ModelFiles
from textprep.config.settings import FitSettings
from textprep.data.inputs import text_columns, with_targets
from textprep.data.labelled import LabelledRows
from textprep.data.splits.history import History
from textprep.data.splits.keys import KeyMaker
from textprep.data.splits.sample import RowSample
from textprep.runs.defaults import FEW_ROWS_A_LABEL, FEW_SHOT, FINE_TUNE, MANY_LABELS, Method
from textprep.runs.embedding import sentence_encoder
from textprep.runs.methods.probe import Probe
from textprep.runs.run import Run
from textprep.steps.columns import assign
from textprep.tasks.cells import targets_as_numpy

logger = logging.getLogger(__name__)

_GOOD_PROBE = 0.75  # Of the way from the trivial answer to a perfect score.


def choose_method(settings: FitSettings, rows: LabelledRows, run: Run) -> dict[str, str]:
    """Return the settings `method` and `model` that suit the rows."""
    encoder = settings.model or FEW_SHOT.model_for(rows)
    method, why = _first_rule_that_holds(settings, rows, encoder, run)
    model = encoder if method is FEW_SHOT else settings.model or method.model_for(rows)
    if settings.model:
        why_model = "which you gave"
    elif model == method.default_model:
        why_model = "for English"
    else:
        why_model = "since an English model could not read all the rows"
    logger.info("Method: %s, because %s. Model: %s, %s.", method.name, why, model, why_model)
    return {"method": method.name, "model": model}


def _first_rule_that_holds(
    settings: FitSettings, rows: LabelledRows, encoder: str, run: Run
) -> tuple[Method, str]:
    """Return a method, and the reason for it."""
    labels = max(len(rows.task.labels), 2)
    if rows.count < FEW_ROWS_A_LABEL * labels:
        return FEW_SHOT, f"{rows.count:,} rows are too few to train a new head on"
    if rows.columns.pair:
        return FINE_TUNE, "a sentence embedding does not show how a pair's texts relate"
    if labels >= MANY_LABELS:
        return FEW_SHOT, f"a sentence encoder tells {labels} labels apart at a fraction of fine-tuning's cost"
    probe = _probe(settings, rows, ModelFiles.resolve(encoder), run)
    if probe.answers is None:
        return FINE_TUNE, "no rows can be held out to try frozen sentence embeddings on"
    task = probe.sample.task
    metric = task.metrics[0]
    score = task.score(probe.answers.outcomes)[metric]
    trivial = task.score(probe.sample.trivial_outcomes())[metric]
    is_good = score - trivial >= _GOOD_PROBE * (1 - trivial)
    return FEW_SHOT if is_good else FINE_TUNE, (
        f"frozen sentence embeddings {'already' if is_good else 'only'} reach a cross-validated "
        f"{metric} of {score:.2f}, where the trivial answer scores {trivial:.2f}"
    )


def _probe(settings: FitSettings, rows: LabelledRows, files: ModelFiles, run: Run) -> Probe:
    encoder = sentence_encoder(files, rows.task, settings, run.hardware)
    preprocessor = encoder.spec.preprocessor
    [frame] = with_targets([rows.sample()], rows.task)
    frame = KeyMaker()(assign(frame, input_ids=preprocessor(text_columns(frame))))
    frame = assign(frame, is_learnt=History.of(files).has_learnt(frame))
    sample = RowSample(rows.task, preprocessor.tokenizer, frame)
    targets = targets_as_numpy(frame["label"])
    sample = replace(sample, task=rows.task.standardised(rows.task.totals(targets), len(targets)))
    return Probe(encoder, sample, run.embeddings)
