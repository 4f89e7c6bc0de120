"""The student's side of `distill`: its texts, and its rows with the teacher's targets."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from textprep.config.settings import DistillSettings
from textprep.data.inputs import text_columns
from textprep.data.labelled import LabelledRows, StoredRows, read_dev
from textprep.data.opening import InputOptions, open_input
from textprep.data.splits.history import History
from textprep.data.splits.keys import all_keys, has_value, input_keys, key_columns
from textprep.data.splits.overlap import warn_of_overlap
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks, store
from textprep.frames.origin import place
from textprep.runs.distilling.teacher import Teacher
from textprep.runs.recipe import Recipe
from textprep.runs.run import Run
from textprep.runs.split import Frames, Split, checked_split, divide, starting_history
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.cells import UnknownLabelError, targets_as_column, targets_as_numpy

logger = logging.getLogger(__name__)


def read_texts(given: DistillSettings, teacher: Teacher, run: Run) -> LabelledRows:
    """Read texts that may lack labels. The teacher is slow, so faults in the labels are told now."""
    task = teacher.spec.task.for_file(given.label_separator, given.decimal)
    trained_on = teacher.spec.columns
    options = InputOptions.of(given, task=task.kind, trained=task, like=trained_on, rules=run.rules)
    source = open_input(given.texts, options, "optional" if given.label_weight else "no")
    blocks = store(source.matched_to(task).rows(needs_label=False), folder=run.scratch)
    if not blocks.count:
        raise TextprepError(f"{source.name} has no texts.")
    count = sum(len(_labels_of(task, frame)[0]) for frame in blocks.frames())
    columns = replace(
        source.columns, labels=source.columns.labels or (trained_on.labels if trained_on else ())
    )
    texts = StoredRows(blocks, columns)
    # The student tunes a threshold of its own, where it has dev rows.
    rows = LabelledRows(
        replace(task, threshold=None), columns, count, texts, split_by=source.split_by, needs_labels=False
    )
    dev = read_dev(given.dev, options, rows, run.scratch)
    return replace(rows, dev=dev, columns=trained_on or columns)


def hold_out_and_teach(rows: LabelledRows, recipe: Recipe, teacher: Teacher, run: Run) -> Split:
    """Split as `train` does, and give every row its target."""
    task = replace(rows.task, threshold=teacher.spec.task.threshold)
    teacher_history = History.of(teacher.files) if recipe.rules.avoids_learnt_rows else History()
    own_history = starting_history(recipe)
    # Rows that the teacher has not learnt from make the fairer dev rows. Without any, its own must do.
    for history in dict.fromkeys([History(own_history.paths + teacher_history.paths), own_history]):
        train_frames, dev_frames = divide(rows, recipe, history, run)
        dev = store(dev_frames(), folder=run.scratch)
        if dev.count:
            break
    train = _without_dev_rows(train_frames, dev, rows, recipe, run)
    has_dev_labels = _uses_dev_labels(task, dev, teacher, is_held_out=rows.dev is None)
    student = recipe.start if recipe.method.has_encoder else "an n-gram model"
    logger.info(f"{teacher.files} teaches {student} on {sum(map(len, train.frames())):,} texts.")
    teacher.time_on(rows.sample())
    taught_dev = store(_taught_rows(dev.frames() if recipe.refits else (), teacher, task), folder=run.scratch)
    dev = store(_dev_rows(dev.frames(), teacher, task, has_dev_labels), folder=run.scratch)
    train = store(_taught_rows(train.frames(), teacher, task), folder=run.scratch)
    teacher.unload()
    return checked_split(train.frames, taught_dev.frames, dev, rows, recipe, run.scratch)


def _without_dev_rows(frames: Frames, dev: Blocks, rows: LabelledRows, recipe: Recipe, run: Run) -> Blocks:
    """Leave out the texts that --dev has too. Texts without labels are often gathered widely."""
    if rows.dev is None:
        return store(frames(), folder=run.scratch)
    dev_keys = all_keys(dev.frames())
    tests = [has_value(name, dev_keys[name].to_numpy()) for name in recipe.rules.duplicate_keys]
    kept = (frame.filter(~np.any([is_dev(frame) for is_dev in tests], axis=0)) for frame in frames())
    train = store(kept, folder=run.scratch)
    left_out = rows.count - sum(map(len, train.frames()))
    if left_out == rows.count:
        raise TextprepError("Every text of --texts is a dev row too. Give other texts, or leave out --dev.")
    if left_out:
        logger.warning(f"{left_out:,} of the {rows.count:,} texts are dev rows too, so they are left out.")
    return train


def _uses_dev_labels(task: Task, dev: Blocks, teacher: Teacher, *, is_held_out: bool) -> bool:
    """Tell whether the dev rows are scored against their labels, or else against the teacher's answers."""
    if not dev.count:
        return False
    has_label = np.concatenate([_labels_of(task, frame, of_texts=is_held_out)[0] for frame in dev.frames()])
    if has_label.mean() <= 0.5:
        logger.warning(
            "Most dev rows have no label, so the dev scores measure agreement with the teacher, not "
            "accuracy. To measure accuracy, give labelled rows as --dev."
        )
        return False
    advice = "Give rows that the teacher has not seen as --dev."
    if history := History.of(teacher.files):
        as_teacher_sees = (
            assign(
                frame,
                input_key=input_keys(assign(frame, input_ids=teacher.spec.preprocessor(text_columns(frame)))),
            )
            for frame in dev.frames()
        )
        keys = all_keys(as_teacher_sees).filter(has_label)
        warn_of_overlap(keys, history.learnt(), name="dev", advice=advice, data="the teacher's training data")
    elif is_held_out:
        logger.warning(
            "The dev rows come from --texts. If the teacher was trained on those rows, the teacher's dev "
            f"score is too high. {advice}"
        )
    return True


def _taught_rows(frames: Iterable[pa.RecordBatch], teacher: Teacher, task: Task) -> Iterator[pa.RecordBatch]:
    for frame, logits in teacher.judge(frames):
        targets = task.soft_targets(logits)
        has_label, labels = _labels_of(task, frame)
        wanted = task.as_matrix(labels).reshape(-1, *targets.shape[1:])
        targets[has_label] += teacher.label_weight * (wanted - targets[has_label])
        yield assign(key_columns(frame, "input_ids"), label=targets_as_column(targets))


def _dev_rows(
    frames: Iterable[pa.RecordBatch], teacher: Teacher, task: Task, has_labels: bool
) -> Iterator[pa.RecordBatch]:
    teacher.has_dev_labels = has_labels
    scored = (frame.filter(frame["label"].is_valid()) for frame in frames) if has_labels else frames
    for frame, logits in teacher.judge(scored):
        targets = _labels_of(task, frame)[1] if has_labels else task.answers_as_targets(logits)
        teacher.dev_outcomes.append(task.outcomes(logits, targets))
        yield assign(frame, label=targets_as_column(targets))


def _labels_of(task: Task, frame: pa.RecordBatch, *, of_texts: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows that have a label, and return those rows' targets."""
    has_label = np.asarray(frame["label"].is_valid())
    rows = frame.filter(has_label)
    try:
        return has_label, targets_as_numpy(task.targets(rows["label"], partial(place, rows)))
    except UnknownLabelError as error:
        advice = " To ignore the labels of --texts, add --label-weight 0." if of_texts else ""
        raise TextprepError(f"{error}{advice}") from None
