"""What the method settles once the rows are read: auto's choice, and whether few-shot spends rows on dev."""

import logging
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.config.settings import DEFAULT_MODEL, SENTENCE_MODEL, TrainSettings
from textprep.data.language import MULTILINGUAL_MODEL, MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.preprocessor import Preprocessor
from textprep.frames.blocks import Blocks
from textprep.frames.origin import place
from textprep.hub import ModelFiles
from textprep.inference.model_folder import ModelSpec
from textprep.runs.context import RunContext
from textprep.runs.label_names import FEW_ROWS_A_LABEL
from textprep.runs.probe import Probe, sentence_encoder
from textprep.runs.sample import Sample
from textprep.tasks import Task
from textprep.tasks.cells import targets_as_numpy

logger = logging.getLogger(__name__)

_USEFUL_DEV_ROWS = 500  # An accuracy on these is still uncertain by three points either way.
MANY_LABELS, _SAMPLE_ROWS = 16, 2000
_WANT_DEV = ("dev", "group_column", "time_column", "patience", "target_score")
_GOOD_PROBE = 0.75  # Of the way from the trivial answer to a perfect score.


def settle_method(settings: TrainSettings, context: RunContext, task: Task, rows: Blocks) -> dict[str, Any]:
    if settings.method == "fine-tune":
        return {}
    count = sum(map(len, rows.frames()))
    settled: dict[str, Any] = {"method": settings.method}
    if settings.method == "auto":
        settled = context.ranks.on_main(
            lambda: _choose(settings, task, _random_rows(rows, count), count, context)
        )
    wants_dev = "dev_fraction" in settings.model_fields_set or any(
        getattr(settings, name) is not None for name in _WANT_DEV
    )
    if settled["method"] != "few-shot" or wants_dev or settings.dev_fraction * count >= _USEFUL_DEV_ROWS:
        return settled
    if ModelFiles.resolve(settled.get("model", settings.model)).is_mean_pooled:
        return settled  # It keeps its head, so no cross-validation stands in for dev.
    logger.info("Every row is trained on, since a dev set would be small. --dev-fraction overrides this.")
    return settled | {"dev_fraction": 0.0}


def _choose(
    settings: TrainSettings, task: Task, rows: pa.RecordBatch, count: int, context: RunContext
) -> dict[str, Any]:
    if "model" in settings.model_fields_set:
        models, why_model = dict.fromkeys(("few-shot", "fine-tune"), settings.model), "which you gave"
    elif is_english(rows["text"].to_pylist()):
        models, why_model = {"few-shot": SENTENCE_MODEL, "fine-tune": DEFAULT_MODEL}, "for English"
    else:
        models = {"few-shot": MULTILINGUAL_SENTENCE_MODEL, "fine-tune": MULTILINGUAL_MODEL}
        why_model = "since much of the text is not English"

    labels = max(len(task.labels), 2)
    if count < FEW_ROWS_A_LABEL * labels:
        method, why = "few-shot", f"{count:,} rows are too few to train a new head on"
    elif "pair" in rows.schema.names:
        method, why = "fine-tune", "a sentence embedding does not show how a pair's texts relate"
    elif labels >= MANY_LABELS:
        method, why = "few-shot", f"a sentence encoder tells {labels} labels apart at a fraction of the cost"
    else:
        score, trivial = _probe(models["few-shot"], settings, task, rows, context)
        is_good = score - trivial >= _GOOD_PROBE * (1 - trivial)
        method = "few-shot" if is_good else "fine-tune"
        why = (
            f"frozen sentence embeddings {'already' if is_good else 'only'} reach a cross-validated "
            f"{task.metrics[0]} of {score:.2f}, where the trivial answer has {trivial:.2f}"
        )
    logger.info("Method: %s, because %s. Model: %s, %s.", method, why, models[method], why_model)
    return {"method": method, "model": models[method]}


def _probe(
    model: str, settings: TrainSettings, task: Task, rows: pa.RecordBatch, context: RunContext
) -> list[float]:
    """The scores of frozen embeddings, and of the trivial answer."""
    files = ModelFiles.resolve(model)
    preprocessor = Preprocessor.from_settings(settings, files)
    targets = targets_as_numpy(task.targets(rows["label"], partial(place, rows)))
    task = task.standardised(task.totals(targets), len(targets))
    sample = Sample(task, preprocessor.tokenizer, preprocessor([rows["text"]]), targets)
    encoder = sentence_encoder(files, ModelSpec(task, preprocessor, None), settings, context.hardware)
    frozen = Probe(encoder, sample).outcomes
    return [task.score(outcomes)[task.metrics[0]] for outcomes in (frozen, sample.trivial_outcomes())]


def _random_rows(rows: Blocks, count: int) -> pa.RecordBatch:
    generator = np.random.default_rng(0)
    parts = [frame.filter(generator.random(len(frame)) < _SAMPLE_ROWS / count) for frame in rows.frames()]
    chosen = pa.concat_batches(parts)
    return chosen.take(generator.permutation(len(chosen)))
