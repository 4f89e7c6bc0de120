"""The other classifier, which answers the rows that a model is unsure of."""

import hashlib
import json
import os
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.notices import row_logger
from textprep.errors import TextprepError, listed
from textprep.inference.journal import ResumableError
from textprep.inference.paid_answers import PaidAnswers
from textprep.steps.columns import assign
from textprep.tasks import Task
from textprep.tasks.cells import split_labels
from textprep.tasks.multi_label import MultiLabel
from textprep.tasks.renaming import Renaming

logger = row_logger(__name__)

Classify = Callable[[list[Any]], Iterable[Any]]  # From texts, or pairs of texts, to their labels.


@dataclass
class Fallback:
    """Asks a function for the labels of texts, in batches, and for each distinct text once."""

    function: Classify
    task: Task  # Of the model that it stands behind.
    renaming: Renaming = field(default_factory=Renaming)
    batch_rows: int = 64  # A call that fails loses its whole batch.
    # What tells one model's kept answers from another's. A function has none, since it may be mended.
    identity: str = ""
    paid: PaidAnswers = field(default_factory=PaidAnswers)
    _routed_rows: int = 0
    _answers: Counter[str | None] = field(default_factory=Counter)  # The rows that got each cell.

    def cells(self, columns: Sequence[pa.Array]) -> pa.Array:
        """Return the answer for each text, or pair of texts, as a label cell. Null stands for no answer."""
        lists = [column.to_pylist() for column in columns]
        texts = lists[0] if len(lists) == 1 else list(zip(*lists, strict=True))
        keys = [self._key(text) for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self.paid.cells}
        waiting = list(new)
        for start in range(0, len(waiting), self.batch_rows):
            batch = waiting[start : start + self.batch_rows]
            self.paid.add(dict(zip(batch, self._ask([new[key] for key in batch]), strict=True)))
        cells = self.renaming(pa.array([self.paid.cells[key] for key in keys], pa.large_string()))
        self._answers.update(cells.to_pylist())
        return cells

    def route(self, answers: pa.RecordBatch, texts: Sequence[pa.Array]) -> pa.RecordBatch:
        """Replace the predictions of the unsure rows, and add `answered_by`."""
        is_unsure = answers["unsure"].to_numpy(zero_copy_only=False)
        cells = self.cells([column.filter(is_unsure) for column in texts]).to_pylist()
        theirs = [None if cell is None else labels_in(cell, self.task) for cell in cells]
        values = theirs if isinstance(self.task, MultiLabel) else [row and row[0] for row in theirs]
        own = answers["prediction"]
        places = np.where(is_unsure, len(own) + is_unsure.cumsum() - 1, np.arange(len(own)))
        prediction = pa.concat_arrays([own, pa.array(values, own.type)]).take(places)
        who = pa.array(np.where(is_unsure, "fallback", "model"), mask=np.asarray(prediction.is_null()))
        self._routed_rows += len(answers)
        return assign(answers, prediction=prediction, answered_by=who)

    def report(self) -> None:
        """Say how the rows were shared, and warn of the fallback's answers that name no known label."""
        if rows := self._routed_rows:
            local = rows - self._answers.total()
            logger.info(f"The model answered {local:,} of {rows:,} rows ({local / rows:.1%}).")
        if missing := self._answers[None]:
            logger.warning(f"The fallback gave no label for {missing:,} of its rows.")
        labels = (x for cell, _ in self._answers.most_common() if cell for x in labels_in(cell, self.task))
        if unknown := [label for label in dict.fromkeys(labels) if not self.task.knows(label)]:
            logger.warning(f"The fallback gave labels that the model lacks: {listed(unknown, 10)}.")

    def _key(self, text: Any) -> str:
        return hashlib.blake2b(json.dumps([self.identity, text]).encode(), digest_size=16).hexdigest()

    def _ask(self, texts: list[Any]) -> list[str | None]:
        count = len(texts)  # The function may change its list.
        try:
            answers = _plain(self.function(texts))
        except Exception as error:
            raise self._failure(f"failed with {type(error).__name__}: {error}".rstrip(".: ")) from error
        if not isinstance(answers, list):
            raise self._failure(f"must return a list of labels, but it returned a {type(answers).__name__}")
        if len(answers) != count:
            raise self._failure(
                f"gave {len(answers):,} labels for {count:,} texts. It must give one for each"
            )
        return list(map(self._cell, answers))

    def _cell(self, answer: Any) -> str | None:
        if isinstance(self.task, MultiLabel) and isinstance(labels := _plain(answer), list):
            return repr(list(map(str, labels)))
        if not isinstance(answer, str | Real | np.bool_ | None):
            raise self._failure(f"must give a label for each text, but it gave a {type(answer).__name__}")
        is_missing = answer is None or answer != answer  # pandas has NaN for a missing label.
        return None if is_missing else str(answer).strip() or None

    def _failure(self, problem: str) -> ResumableError:
        return ResumableError(f"The fallback {problem}. {self.paid.advice()}".rstrip())


def labels_in(cell: str, task: Task) -> list[str]:
    """Return a cell's labels, in the task's own spelling where it knows them."""
    labels = split_labels(cell, task.separator) if isinstance(task, MultiLabel) else [cell]
    return [task.labels[task.index(label)] if task.knows(label) else label.strip() for label in labels]


def imported_function(name: str) -> Classify:
    """Import MODULE:FUNCTION. As with `python -m`, the module may lie in the current folder.

    Importing runs code, so the name must come from the command line or from a call, and never from a file.
    """
    if not {"", os.getcwd()} & set(sys.path):  # noqa: PTH109
        sys.path.insert(0, "")
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise TextprepError(
            f"--fallback: cannot import {name} ({type(error).__name__}: {error}). For the function classify "
            "of the file llm.py in the current folder, give llm:classify."
        ) from error
    if not callable(function):
        raise TextprepError(f"--fallback: {name} is a {type(function).__name__}, and not a function.")
    return function


def _plain(value: Any) -> Any:
    """Turn any library's column into a list, and leave other values as they are."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value.to_pylist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value
