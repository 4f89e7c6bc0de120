"""The student's run: its model, and its rows with the teacher's answers as targets."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.config.settings import DistillSettings
from textprep.data.dataset import Dataset
from textprep.data.inputs import text_columns
from textprep.data.language import MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.preprocessor import LengthCounts, Preprocessor
from textprep.distilling.comparison import TeacherComparison
from textprep.distilling.teacher import Teacher
from textprep.distilling.texts import Texts, read_texts
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.frames.origin import place
from textprep.hub import ModelFiles
from textprep.model.loading import lowest_layers
from textprep.runs.context import RunContext
from textprep.runs.defaults import check_suits_data, with_defaults
from textprep.runs.from_dataset import training_data
from textprep.runs.method import MANY_LABELS
from textprep.runs.run import TrainingData
from textprep.steps.columns import assign
from textprep.tasks import Outcomes, Task
from textprep.tasks.cells import UnknownLabelError, targets_as_column, targets_as_numpy

logger = logging.getLogger(__name__)

_WANTED_TEXTS, _MOST_COPIES = 20_000, 8
_SAMPLE_ROWS = 256


def student_run(settings: DistillSettings, context: RunContext) -> tuple[TrainingData, DistillSettings]:
    """With the settings that were left to us filled in."""
    teacher = Teacher(settings, context)
    task = teacher.spec.task.as_spelled(settings.task, settings.label_separator, settings.decimal)
    settings = settings.model_copy(update={"task": task.kind})
    texts = read_texts(settings, teacher.spec.columns, context.scratch)
    sample = next(texts.train.frames(seed=[0])).slice(0, _SAMPLE_ROWS)
    settings = settings.model_copy(update=_choices(settings, teacher, texts, sample))
    files = ModelFiles.resolve(settings.model)
    files = lowest_layers(files, settings.layers) if settings.layers else files
    preprocessor = Preprocessor.from_settings(settings, files)

    # The teacher is slow, so every fault that can show without it must show first.
    lengths = LengthCounts.of(preprocessor)
    for frame in texts.train.frames():
        lengths.add(preprocessor(text_columns(frame)))
        _labels(task, frame)
    lengths.report()
    check_suits_data(settings, files, task, lengths.longest)
    uses_labels = _has_dev_labels(texts, task, is_given=settings.dev is not None)

    outcomes: list[Outcomes] = []

    def dev_rows() -> Iterator[pa.RecordBatch]:
        for whole in texts.dev.frames():
            for frame, logits in teacher.judge(
                whole.filter(whole["label"].is_valid()) if uses_labels else whole
            ):
                targets = _labels(task, frame)[1] if uses_labels else task.answers_as_targets(logits)
                outcomes.append(task.outcomes(logits, targets))
                yield assign(
                    frame, input_ids=preprocessor(text_columns(frame)), label=targets_as_column(targets)
                )

    def training_rows() -> Iterator[pa.RecordBatch]:
        for frame, logits in (
            part for whole in _with_copies(texts, settings) for part in teacher.judge(whole)
        ):
            targets, (has_label, labels) = task.soft_targets(logits), _labels(task, frame)
            taught = targets[has_label]
            targets[has_label] += settings.label_weight * (
                task.as_matrix(labels).reshape(taught.shape) - taught
            )
            all_lengths.add(ids := preprocessor(text_columns(frame)))
            yield pa.record_batch({"input_ids": ids, "label": targets_as_column(targets)})

    copies = f", and {settings.augment} altered copies of each" if settings.augment else ""
    logger.info("%s teaches %s on %s texts%s.", teacher.files, files, f"{texts.count:,}", copies)
    all_lengths = LengthCounts.of(preprocessor)
    dev, train = (store(rows, folder=context.scratch) for rows in (dev_rows(), training_rows()))
    own_task = replace(task, threshold=None) if dev.count else task  # The student's is tuned, if it can be.
    columns = teacher.spec.columns or texts.columns
    dataset = Dataset(files, own_task, preprocessor, columns, train, dev if dev.count else None, all_lengths)
    settings = with_defaults(settings, dataset)
    comparison = TeacherComparison.of(
        teacher, sample, Outcomes.join(outcomes) if outcomes else None, uses_labels
    )
    data = training_data(dataset, train, settings, context)
    return replace(data, teacher=comparison), settings


def _choices(
    settings: DistillSettings, teacher: Teacher, texts: Texts, sample: pa.RecordBatch
) -> dict[str, Any]:
    model, is_ours = settings.model, "model" not in settings.model_fields_set
    if is_ours and not is_english(sample["text"].to_pylist()):
        model = MULTILINGUAL_SENTENCE_MODEL
    reads_like, limit = teacher.spec.preprocessor, ModelFiles.resolve(model).token_limit
    mean_pools = is_ours and len(teacher.spec.task.labels) >= MANY_LABELS and not texts.columns.pair
    found: dict[str, Any] = {
        "max_length": min(reads_like.max_length, limit or reads_like.max_length),
        "keep": reads_like.keep,
        "augment": min(_MOST_COPIES, _WANTED_TEXTS // texts.count),
    }
    found = {name: value for name, value in found.items() if getattr(settings, name) is None}
    found |= {"method": "few-shot" if mean_pools else "fine-tune"} if settings.method == "auto" else {}
    return found | {"model": model, "text_steps": list(reads_like.text_steps) or None}


def _with_copies(texts: Texts, settings: DistillSettings) -> Iterator[pa.RecordBatch]:
    yield from texts.train.frames()
    for copy in range(settings.augment or 0):
        generator = np.random.default_rng([settings.seed, copy])
        yield from (texts.altered_copies(frame, generator) for frame in texts.train.frames())


def _labels(task: Task, frame: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a label, and those rows' targets."""
    has_label = np.asarray(frame["label"].is_valid())
    rows = frame.filter(has_label)
    try:
        return has_label, targets_as_numpy(task.targets(rows["label"], partial(place, rows)))
    except UnknownLabelError as error:
        raise TextprepError(f"{error} To ignore the labels of --texts, add --label-weight 0.") from None


def _has_dev_labels(texts: Texts, task: Task, *, is_given: bool) -> bool:
    """Else the dev rows are scored against the teacher's answers."""
    has_label = [known for frame in texts.dev.frames() for known in _labels(task, frame)[0].tolist()]
    if 2 * sum(has_label) <= len(has_label):
        if has_label:
            logger.warning(
                "Most dev rows have no label, so the dev scores measure agreement with the teacher, "
                "not accuracy. For that, give labelled rows as --dev."
            )
        return False
    if not is_given:
        logger.warning(
            "The dev rows come from --texts. If the teacher was trained on them, its score is too high: "
            "give rows that it has not seen as --dev."
        )
    return True
