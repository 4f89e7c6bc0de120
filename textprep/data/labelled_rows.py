"""A run's labelled rows as they are read, before any is split off, numbered or tokenized."""

import logging
from collections.abc import Callable, Iterator

import pyarrow as pa

from textprep.config.settings import ColumnSettings, TrainSettings
from textprep.data.inputs import Input, open_companion, open_input, text_columns
from textprep.data.split_columns import SplitColumns
from textprep.data.splitting import KeySample, text_keys
from textprep.errors import TextprepError, listed
from textprep.frames.blocks import Blocks, store
from textprep.steps.columns import assign
from textprep.storage import StrPath
from textprep.tasks import Task
from textprep.tasks.detection import LabelCounts

logger = logging.getLogger(__name__)


class LabelledRows:
    """Those of `Input.labelled`. For the dev split they get a `key`, and numbers as `group` and `time`."""

    def __init__(self, settings: TrainSettings, *, as_version_1: bool) -> None:
        self._settings, self._as_version_1 = settings, as_version_1
        self.source = open_input(settings.train, settings, want_label="required", as_version_1=as_version_1)
        self.split_columns = SplitColumns(settings.seed)
        self.keys = KeySample()  # For a random split.

    def read_train(self, scratch: StrPath | None, *, keep_ids: bool) -> tuple[Blocks, Task]:
        """Stored, since the labels must all be known before any is numbered, and a pipe is read only once."""
        settings, counts = self._settings, LabelCounts()
        splits_at_random = settings.dev is None and settings.dev_fraction and not self.source.split_by

        def counted(frame: pa.RecordBatch) -> pa.RecordBatch:
            counts.add(frame["label"])
            if splits_at_random:
                self.keys.add(frame["key"].to_numpy(), frame["label"])
            return frame

        rows = store(map(counted, self._frames(self.source, keep_ids)), folder=scratch)
        return rows, find_task(counts, self.source, settings)

    def read_dev(self, task: Task, has_ids: Callable[[Input], bool]) -> Iterator[pa.RecordBatch]:
        """The rows of --dev."""
        settings, split_by, rows = (
            self._settings.model_copy(update={"task": task.kind}),
            self.source.split_by,
            0,
        )
        assert settings.dev
        source = open_companion(
            settings.dev,
            settings,
            self.source.columns,
            want_label="required",
            as_version_1=self._as_version_1,
        )
        if missing := [role for role in split_by if role not in source.split_by]:
            raise TextprepError(
                f"With --dev, --{missing[0]}-column checks the dev rows, but {source.name} has no column "
                f"{split_by[missing[0]]!r:.60}. Add it, or leave out one of the two flags."
            )
        for frame in self._frames(source, has_ids(source)):
            rows += len(frame)
            yield frame
        if not rows:
            raise TextprepError(f"{source.name} has no rows with both a text and a label.")

    def _frames(self, source: Input, keep_ids: bool) -> Iterator[pa.RecordBatch]:
        settings = self._settings
        for frame in source.labelled(keep_ids=keep_ids):
            if settings.dev or settings.dev_fraction or self.source.split_by:
                frame = assign(frame, key=text_keys(text_columns(frame), settings.seed))
            yield self.split_columns(frame)


def find_task(counts: LabelCounts, source: Input, settings: ColumnSettings) -> Task:
    if not counts.counts:
        raise TextprepError(f"{source.name} has no rows with both a text and a label.")
    task = counts.task(
        source.columns.labels,
        kind=settings.task,
        separator=settings.label_separator,
        decimal=settings.decimal,
    )
    if counts.has_one_label:
        raise TextprepError(
            f"Every row of {source.name} has the label {listed(list(counts.counts)[:1])}, and there is "
            "nothing to learn from that. Give rows of at least two kinds, or check --label-column."
        )
    logger.info("Task: %s.%s", task.describe(), "" if settings.task else " --task overrides this.")
    counts.warn_of_typos(task)
    return task
