"""The student's run: from the settings to what the training loop needs."""

import logging
from dataclasses import replace
from typing import Any

import pyarrow as pa

from textprep.config.settings import (
    SENTENCE_MODEL,
    STUDENT_FFN_WIDTH,
    STUDENT_LAYERS,
    STUDENT_MODEL,
    DistillSettings,
)
from textprep.data.dataset import Dataset
from textprep.data.inputs import text_columns
from textprep.data.language import MULTILINGUAL_SENTENCE_MODEL, is_english
from textprep.data.preprocessor import LengthCounts, Preprocessor
from textprep.distilling.comparison import TeacherComparison
from textprep.distilling.targets import StudentRows, labels_of, uses_dev_labels
from textprep.distilling.teacher import Teacher
from textprep.distilling.texts import Texts, read_texts
from textprep.frames.blocks import store
from textprep.hub import ModelFiles
from textprep.model.loading import check_ffn_width, lowest_layers
from textprep.runs.context import RunContext
from textprep.runs.defaults import check_suits_data, with_defaults
from textprep.runs.from_dataset import training_data
from textprep.runs.method import MANY_LABELS
from textprep.runs.run import TrainingData

logger = logging.getLogger(__name__)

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
    if settings.ffn_width:
        check_ffn_width(files, settings.ffn_width)
    preprocessor = Preprocessor.from_settings(settings, files)

    # The teacher is slow, so every fault that can show without it must show first.
    lengths = LengthCounts.of(preprocessor)
    for frame in texts.train.frames():
        lengths.add(preprocessor(text_columns(frame)))
        labels_of(task, frame)
    lengths.report()
    check_suits_data(settings, files, task, lengths.longest)
    uses_labels = uses_dev_labels(task, texts.dev, is_held_out=settings.dev is None)

    logger.info("%s teaches %s on %s texts.", teacher.files, files, f"{texts.count:,}")
    rows = StudentRows(teacher, task, preprocessor, LengthCounts.of(preprocessor))
    dev = store(rows.dev(texts.dev.frames(), uses_labels), folder=context.scratch)
    train = store(rows.train(texts.train.frames(), settings.label_weight), folder=context.scratch)

    task = replace(task, threshold=None) if dev.count else task  # The student tunes its own, if it can.
    columns = teacher.spec.columns or texts.columns
    dataset = Dataset(files, task, preprocessor, columns, train, dev if dev.count else None, rows.lengths)
    settings = with_defaults(settings, dataset)
    comparison = TeacherComparison.of(teacher, sample, rows.teacher_outcomes, uses_labels)
    return replace(training_data(dataset, train, settings, context), teacher=comparison), settings


def _choices(
    settings: DistillSettings, teacher: Teacher, texts: Texts, sample: pa.RecordBatch
) -> dict[str, Any]:
    """For the settings that were not given."""
    model, is_ours = settings.model, "model" not in settings.model_fields_set
    method = "fine-tune" if settings.method == "auto" else settings.method
    if (
        is_ours
        and settings.method == "auto"
        and len(teacher.spec.task.labels) >= MANY_LABELS
        and not texts.columns.pair
    ):
        model, method = SENTENCE_MODEL, "few-shot"
    if is_ours and not is_english(sample["text"].to_pylist()):
        model = MULTILINGUAL_SENTENCE_MODEL
    theirs, limit = teacher.spec.preprocessor, ModelFiles.resolve(model).token_limit
    is_usual = is_ours and model == STUDENT_MODEL
    defaults = {
        "layers": STUDENT_LAYERS if is_usual else None,
        "ffn_width": STUDENT_FFN_WIDTH if is_usual else None,
        "max_length": min(theirs.max_length, limit or theirs.max_length),
        "keep": theirs.keep,
    }
    chosen = {"model": model, "method": method, "text_steps": list(theirs.text_steps) or None}
    return chosen | {name: value for name, value in defaults.items() if getattr(settings, name) is None}
