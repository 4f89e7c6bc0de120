"""Tell the task from a file's label cells."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.tasks import task_class
from textprep.tasks.base import Task
from textprep.tasks.cells import (
    NA_LABELS,
    SEPARATORS,
    as_bare_list,
    as_list,
    decimal_mark,
    label_key,
    parse_number,
    split_labels,
)
from textprep.tasks.regression import check_scores_differ_enough
from textprep.tasks.whole_numbers import are_scores

logger = logging.getLogger(__name__)

# Scores may all differ, so counting stops here. No classifier has this many classes.
_MOST_CELLS = 100_000
_MISSING = NA_LABELS | {"#na", "n.a.", "nil", "none", "missing", "unknown", "--", "–", "—", "."}


class LabelCounts:
    """How often each label cell occurs, in bounded memory."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, cells: pa.Array) -> None:
        if len(self.counts) < _MOST_CELLS:
            found = cells.drop_null().value_counts()
            cells, counts = (found.field(name).to_pylist() for name in ("values", "counts"))
            self.counts.update(dict(zip(cells, counts, strict=True)))

    @property
    def has_one_label(self) -> bool:
        return len({label_key(cell) for cell in self.counts}) == 1

    def task(
        self, columns: Sequence[str], *, kind: str | None, separator: str | None, decimal: str | None
    ) -> Task:
        """Detect the task from the labels, as far as `kind`, `separator` and `decimal` leave it open."""
        if len(columns) > 1:
            return task_class("multi-label")(tuple(columns))
        self._check_lists_are_not_probabilities()
        kind = kind or ("multi-label" if separator else self._likely_kind(columns[0], decimal))
        if kind == "regression":
            decimal = decimal or decimal_mark(list(self.counts))
            return task_class(kind)((columns[0],), decimal=decimal)
        if len(self.counts) >= _MOST_CELLS and kind == "classification":
            raise TextprepError(
                f"Column {columns[0]!r} holds over {_MOST_CELLS:,} different labels. Check --label-column."
            )
        labels = self.counts
        if kind == "multi-label":
            self._check_lists_are_names()
            if not (separator or self._are_lists()):
                separator = self._separator(surely=True) or self._separator(surely=False)
            labels = self._single_labels(separator)
        return task_class(kind)(_class_names(labels), separator=separator)

    def check_precision(self, task: Task) -> None:
        """Refuse scores whose differences a model's 32-bit numbers would round away."""
        parsed = [] if task.has_classes else [parse_number(cell, task.decimal) for cell in self.counts]
        scores = [score for score in parsed if score is not None]
        if len(set(scores)) > 1:
            check_scores_differ_enough(float(np.mean(scores)), float(np.std(scores)))

    def warn_of_typos(self, task: Task) -> None:
        if task.kind != "classification":
            return
        sizes = np.bincount([task.index(cell) for cell in self.counts], list(self.counts.values()))
        if single := [task.labels[number] for number in np.flatnonzero(sizes == 1)]:
            logger.warning("These labels have a single row, so they may be typos: %s.", listed(single, 10))

    def _likely_kind(self, column: str, decimal: str | None) -> str:
        if self._are_lists():
            return "multi-label"
        readings = [
            {cell: value for cell in self.counts if (value := parse_number(cell, mark)) is not None}
            for mark in decimal or ",."
        ]
        numbers = max(readings, key=len)
        if len(numbers) < len(self.counts) and self._separator(surely=True):
            return "multi-label"
        # A stray "n/a" among scores must give an error later, not a class for each score.
        rows = sum(count for cell, count in self.counts.items() if label_key(cell) not in _MISSING)
        if not numbers or sum(self.counts[cell] for cell in numbers) < 0.9 * rows:
            return "classification"
        if decimal is None:
            self._check_commas_are_not_separators()
        full_readings = [reading for reading in readings if len(reading) == len(numbers)]
        has_fractions = not all(value.is_integer() for reading in full_readings for value in reading.values())
        rows_with: Counter[float] = Counter()
        for cell, number in numbers.items():
            rows_with[number] += self.counts[cell]
        return "regression" if has_fractions or are_scores(rows_with, column) else "classification"

    def _are_lists(self) -> bool:
        """Tell whether the cells are lists of labels.

        A cell such as [deleted] is a name, unless others in brackets list several that recur.
        """
        lists = [as_list(cell) for cell in self.counts]
        if all(labels is not None for labels in lists):
            return True
        if any(len(labels or []) > 1 for labels in lists):  # Single labels may stand among them as they are.
            return not self._separator(surely=True)
        bare = [as_bare_list(cell) or [] for cell in self.counts]
        parts = Counter(label for labels in bare for label in set(labels))
        return all(bare) and max(parts.values()) > 1

    def _check_commas_are_not_separators(self) -> None:
        """Refuse labels whose commas may either mark decimals or separate two labels.

        Labels numbered 0 to N and listed in order, as in "0,5", look like scores with a decimal comma.
        """
        highest = max((int(cell) for cell in self.counts if cell.strip().isdecimal()), default=0)
        pairs = [cell.split(",") for cell in self.counts if re.fullmatch(r"\d+,\d+", cell)]
        if len({second for _, second in pairs}) > 2 and all(int(a) < int(b) <= highest for a, b in pairs):
            raise TextprepError(
                f"The label {','.join(pairs[0])!r} may be a decimal number or two labels. Pass --decimal , "
                "if it is a number, or --label-separator , if it is two labels."
            )

    def _check_lists_are_names(self) -> None:
        lists = {cell: [label_key(label) for label in as_list(cell) or []] for cell in self.counts}
        distinct = set(map(tuple, lists.values()))
        for cell, labels in lists.items():
            if labels in (["0", "0"], ["1", "1"]) or distinct == {("0", "1"), ("1", "0")}:
                raise TextprepError(
                    f"The label {cell!r} seems to mark two labels by position, but textprep would read it "
                    "as a list of label names. Convert the file so that it holds the labels' names, or a "
                    "0/1 column for each label."
                )

    def _check_lists_are_not_probabilities(self) -> None:
        rows = [
            [parse_number(part, ".") for part in re.findall(r"[^][\s,'\"]+", cell)] for cell in self.counts
        ]
        numbers = [number for row in rows for number in row]
        are_lists = (
            all(cell.lstrip().startswith("[") for cell in self.counts) and len(set(map(len, rows))) == 1
        )
        are_shares = all(number is not None and 0 <= number <= 1 for number in numbers)
        if are_lists and len(rows[0]) > 1 and are_shares and not set(numbers) <= {0, 1}:
            raise TextprepError(
                f"The label {next(iter(self.counts))!r:.80} seems to give a probability for each class, and "
                "textprep does not train on probabilities from a file. Convert each label to the name of "
                "its likeliest class."
            )

    def _separator(self, *, surely: bool) -> str | None:
        """Return the mark that joins several labels in a cell, or None if there is none.

        A mark is `surely` one if the parts also occur apart: "a", "b" and "a|b", but not "Paris, Texas".
        """
        for separator in SEPARATORS:
            joined = [cell for cell in self.counts if separator in cell and as_list(cell) is None]
            # doccano's mark is also part of names, as in "C#" and "FOOD#PRICE".
            joined = [cell for cell in joined if separator != "#" or all(cell.split("#"))]
            if separator == "#" and not any(self.counts.keys() & cell.split("#") for cell in joined):
                continue
            if joined and not surely:
                return separator
            if any(len(split_labels(cell, separator)) > 1 for cell in joined):
                cells = {label_key(cell) for cell in self.counts}
                parts = {label_key(part) for part in self._single_labels(separator)}
                if len(parts) < len(cells) or (len(parts) == len(cells) and parts & cells):
                    return separator
        return None

    def _single_labels(self, separator: str | None) -> Counter[str]:
        labels: Counter[str] = Counter()
        for cell, count in self.counts.items():
            for label in split_labels(cell, separator):
                labels[label.strip()] += count
        return labels


def _class_names(counts: Counter[str]) -> tuple[str, ...]:
    """Return one name for each class, which is its commonest spelling."""
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for label, _ in counts.most_common():
        spellings[label_key(label)].append(label)
    if merged := [group for group in spellings.values() if len(group) > 1]:
        logger.warning(
            "Labels that differ only in case, spaces or a trailing .0 are one class: %s.",
            "; ".join(listed(group, 5) for group in merged[:10]),
        )
    names = [group[0].strip() for group in spellings.values()]
    numbers = {name: parse_number(name, ".") for name in names}
    return tuple(sorted(names, key=lambda name: (numbers[name] is None, numbers[name] or 0, label_key(name))))
