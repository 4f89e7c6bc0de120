"""`--method auto`: choose a method and a model from the rows."""

import logging
from dataclasses import replace

from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows
from textprep.data.language import is_english
from textprep.hub import ModelFiles
from textprep.methods import method_class
from textprep.methods.base import MANY_LABELS
from textprep.methods.choices import Choices
from textprep.methods.few_shot import FEW_ROWS_A_LABEL
from textprep.methods.probe import Probe, sentence_encoder
from textprep.runs.run import Run
from textprep.splits.history import History
from textprep.splits.keys import KeyMaker
from textprep.splits.sample import RowSample
from textprep.splits.split import with_targets
from textprep.steps.columns import assign
from textprep.tasks.cells import targets_as_numpy

logger = logging.getLogger(__name__)

_CANDIDATES = ("fine-tune", "few-shot")
_GOOD_PROBE = 0.75  # Of the way from the trivial answer to a perfect score.


def choose_method(choices: Choices, rows: LabelledRows, run: Run) -> None:
    method, model = run.ranks.on_main(lambda: _choose(choices, rows, run))
    choices.offer(method=method, model=model)


def _choose(choices: Choices, rows: LabelledRows, run: Run) -> tuple[str, str]:
    if not choices.is_open("model"):
        models = dict.fromkeys(_CANDIDATES, choices.settings.model)
        why_model = "which you gave"
    elif is_english(rows.sample()["text"].to_pylist()):
        models = {name: method_class(name).default_model for name in _CANDIDATES}
        why_model = "for English"
    else:
        models = {name: method_class(name).multilingual_model for name in _CANDIDATES}
        why_model = "since much of the text is not English"
    method, why = _first_rule_that_holds(choices, rows, models["few-shot"], run)
    logger.info("Method: %s, because %s. Model: %s, %s.", method, why, models[method], why_model)
    return method, models[method]


def _first_rule_that_holds(choices: Choices, rows: LabelledRows, encoder: str, run: Run) -> tuple[str, str]:
    """Return a method, and the reason for it."""
    labels = max(len(rows.task.labels), 2)
    if rows.count < FEW_ROWS_A_LABEL * labels:
        return "few-shot", f"{rows.count:,} rows are too few to train a new head on"
    if rows.columns.pair:
        return "fine-tune", "a sentence embedding does not show how a pair's texts relate"
    if labels >= MANY_LABELS:
        return (
            "few-shot",
            f"a sentence encoder tells {labels} labels apart at a fraction of fine-tuning's cost",
        )
    probe = _probe(choices, rows, ModelFiles.resolve(encoder), run)
    if probe.answers is None:
        return "fine-tune", "no rows can be held out to try frozen sentence embeddings on"
    task = probe.sample.task
    metric = task.metrics[0]
    score = task.score(probe.answers.outcomes)[metric]
    trivial = task.score(probe.sample.trivial_outcomes())[metric]
    is_good = score - trivial >= _GOOD_PROBE * (1 - trivial)
    return "few-shot" if is_good else "fine-tune", (
        f"frozen sentence embeddings {'already' if is_good else 'only'} reach a cross-validated "
        f"{metric} of {score:.2f}, where the trivial answer scores {trivial:.2f}"
    )


def _probe(choices: Choices, rows: LabelledRows, files: ModelFiles, run: Run) -> Probe:
    encoder = sentence_encoder(files, rows.task, choices.settings, run.hardware)
    preprocessor = encoder.spec.preprocessor
    [frame] = with_targets([rows.sample()], rows.task)
    frame = KeyMaker()(assign(frame, input_ids=preprocessor(text_columns(frame))))
    frame = assign(frame, is_learnt=History.of(files).has_learnt(frame))
    sample = RowSample(rows.task, preprocessor.tokenizer, frame)
    targets = targets_as_numpy(frame["label"])
    sample = replace(sample, task=rows.task.standardised(rows.task.totals(targets), len(targets)))
    return Probe(encoder, files, sample, run.embeddings)
