"""What every kind of task provides. Logits are fp32 arrays of [rows, labels]."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.tasks.cells import UnknownClassError, UnknownLabelError, label_key, parse_number
from textprep.tasks.intervals import by_group, interval, mean_effects
from textprep.tasks.mistakes import MOST_MISTAKES, Confusion, Mistake, Reliability

HIDDEN_LABEL = "-1"  # As in GLUE's test files.
_MAX_LOGITS = 2**22


class Outcomes(NamedTuple):
    """What scores and reports need of each row. With thousands of labels, logits are too large to keep."""

    targets: np.ndarray
    predicted: np.ndarray
    errors: np.ndarray  # The probability given to a wrong answer, or the error in a score. 0 where right.
    losses: np.ndarray
    probabilities: np.ndarray  # Of the predicted class, or of each of several labels. Scores have none.

    @classmethod
    def join(cls, parts: Iterable["Outcomes"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))


@dataclass(frozen=True)
class Task(ABC):
    kind: ClassVar[str]
    problem_type: ClassVar[str]  # Hugging Face's name for it.
    metrics: ClassVar[tuple[str, ...]]  # The first selects the best model by default.
    has_classes: ClassVar[bool] = True
    fewest_labels: ClassVar[int] = 1

    labels: tuple[str, ...]  # One name for each of the model's outputs.
    numbered: bool = False  # A file may also name a class by its position, from 0.
    separator: str | None = None
    decimal: str | None = None
    # While training, a model gives (value - center) / spread.
    center: float = 0.0
    spread: float = 1.0
    threshold: float | None = None  # For several labels: the probability above which one is predicted.
    class_names: tuple[str, ...] = ()  # Where the labels are numbers: the name that the file gave each.
    # What the flags of these names settled in training. They are not in the repr, which stored jobs hash.
    na_is_missing: bool | None = field(default=None, repr=False)
    empty_means_none: bool | None = field(default=None, repr=False)
    _numbers: dict[str, int] = field(init=False, repr=False, compare=False)
    _names: pa.Array = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_names", pa.array(self.labels, pa.string()))
        numbers = {label_key(label): number for number, label in enumerate(self.labels)}
        # Where the names are numbers themselves, a position could be taken for a name.
        if self.numbered and all(parse_number(name, ".") is None for name in numbers):
            numbers |= {str(number): number for number in range(len(self.labels))}
        numbers = {label_key(name): number for number, name in enumerate(self.class_names)} | numbers
        # Exact spellings come first, since another tool's model may have both "us" and "US".
        numbers |= {label: number for number, label in enumerate(self.labels)}
        object.__setattr__(self, "_numbers", numbers)

    def describe(self) -> str:
        return f"{self.kind} over {len(self.labels)} labels ({listed(self.labels, 8)})"

    @property
    def has_names(self) -> bool:
        """Whether the classes are known by more than numbers, such as 0 or transformers' LABEL_0."""
        return bool(self.class_names) or not all(re.fullmatch(r"(LABEL_)?-?\d+", x) for x in self.labels)

    def knows(self, label: str) -> bool:
        return label_key(label) in self._numbers

    @property
    def rows_at_once(self) -> int:
        """The most rows to hold logits for, so that memory stays flat with thousands of labels."""
        return max(1, _MAX_LOGITS // len(self.labels))

    def in_slices(
        self, frames: Iterable[pa.RecordBatch], most: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Cut frames so that their logits fit in memory, and so that they have at most `most` rows."""
        size = min(self.rows_at_once, most or self.rows_at_once)
        return (frame.slice(start, size) for frame in frames for start in range(0, len(frame), size))

    def check_labels(self) -> None:
        distinct = len(set(map(label_key, self.labels)))
        if distinct < max(len(self.labels), self.fewest_labels):
            raise TextprepError(
                f"{self.kind.capitalize()} needs {self.fewest_labels} or more labels that differ in more "
                f"than case and spacing. Got {listed(self.labels) or 'none'}."
            )

    def choose_metric(self, wanted: str | None) -> str:
        if wanted not in (None, *self.metrics):
            raise TextprepError(
                f"--metric {wanted} does not suit {self.kind}. Use {', '.join(self.metrics)}."
            )
        return wanted or self.metrics[0]

    def config_entries(self) -> dict[str, Any]:
        """Return the entries that describe this task in Hugging Face's config.json."""
        return {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: number for number, label in enumerate(self.labels)},
            "problem_type": self.problem_type,
        }

    def index(self, label: str) -> int:
        if (number := self._numbers.get(label, self._numbers.get(label_key(label)))) is None:
            raise UnknownClassError(
                f"the label {listed([label])} is not one of the model's: {listed(self.labels)}."
            )
        return number

    def for_file(self, separator: str | None, decimal: str | None) -> Self:
        """Adapt a trained model's task to a file that comes with --label-separator or --decimal."""
        return replace(self, separator=separator or self.separator, decimal=decimal)

    # Targets

    @abstractmethod
    def targets(self, cells: pa.Array, where: Callable[[int], str]) -> pa.Array:
        """Turn label cells into what a model is trained on. `where` names a row's place for an error."""

    @abstractmethod
    def check_targets(self, column: pa.Array) -> None:
        """Refuse a graph's `label` column unless it holds this task's targets."""

    @abstractmethod
    def totals(self, targets: np.ndarray) -> np.ndarray:
        """Return sums over the rows, which add up across frames: for classes, the rows that have each."""

    def strata(self, cells: Sequence[str], codes: np.ndarray, *, pool_rare: bool) -> np.ndarray:
        """Return a group number for each row, to stratify the dev split by. `codes` are places in `cells`."""
        return np.unique([label_key(cell) for cell in cells], return_inverse=True)[1][codes]

    def fingerprints(self, targets: np.ndarray) -> np.ndarray:
        """Return a number for each row, which is equal where the targets are."""
        return targets

    def rows_and_labels(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List each label that a row has, as the row's number and the label's. A score is no label."""
        return np.empty(0, np.int64), np.empty(0, np.int64)

    def summarise(self, parts: Iterable[np.ndarray]) -> dict[str, Any]:
        """Summarise the targets for `inspect`."""
        sizes = sum(map(self.totals, parts), np.zeros(len(self.labels))).astype(np.int64)
        return {"classes": dict(Counter(dict(zip(self.labels, sizes.tolist(), strict=True))).most_common())}

    def each_label(self) -> pa.Array:
        """Return the targets of one row for each label."""
        return pa.array(np.arange(len(self.labels)))

    def as_matrix(self, targets: np.ndarray) -> np.ndarray:
        """Turn targets into the values that a model's probabilities, or its standardised score, estimate.

        The result has the shape [rows, labels].
        """
        return targets.astype(np.float32)

    def initial_bias(self, totals: np.ndarray, rows: int) -> np.ndarray | None:
        """Return the bias that a new head starts with, or None if its usual start will do."""
        return None

    def standardised(self, totals: np.ndarray, rows: int) -> Self:
        """Return the task as it is trained, given the training targets' totals."""
        return self

    def class_weights(self, wanted: str | Mapping[str, float], totals: np.ndarray, rows: int) -> np.ndarray:
        if not isinstance(wanted, Mapping):
            return self._balanced_weights(totals, rows)
        weights = np.ones(len(self.labels))
        try:
            weights[[self.index(label) for label in wanted]] = list(wanted.values())
        except UnknownLabelError as error:
            raise TextprepError(f"--class-weights: {error}") from None
        return weights

    def _balanced_weights(self, totals: np.ndarray, rows: int) -> np.ndarray:
        return rows / (len(totals) * np.maximum(totals, 1))

    def _parse_cells(
        self, cells: pa.Array, where: Callable[[int], str], parse: Callable[[str], Any]
    ) -> tuple[list[Any], np.ndarray]:
        """Parse each distinct cell once. Return the values, and for each row the place of its own value."""
        encoded = cells.dictionary_encode()
        codes, distinct, values = encoded.indices.to_numpy(), encoded.dictionary.to_pylist(), []
        for code, cell in enumerate(distinct):
            try:
                values.append(parse(cell))
            except UnknownLabelError as error:
                place = where(int(np.argmax(codes == code)))
                if distinct == [HIDDEN_LABEL]:
                    raise UnknownLabelError(
                        f"{place}: every label is -1, which means that the true labels are hidden. Use "
                        "predict on this file."
                    ) from None
                raise type(error)(f"{place}: {error}") from None
        return values, codes

    # Logits

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def logits_for(self, estimates: np.ndarray) -> np.ndarray:
        """Return the logits of a model that estimates these values of `as_matrix`."""

    def soft_targets(self, logits: np.ndarray) -> np.ndarray:
        """Return the targets that a model with these logits fits perfectly."""
        return self.probabilities(logits)

    def answers_as_targets(self, logits: np.ndarray) -> np.ndarray:
        return self.outcomes(logits, self.soft_targets(logits)).predicted

    def _holds_probabilities(self, column: pa.Array) -> bool:
        """Tell whether each row of the column holds one probability for each label."""
        if not (pa.types.is_fixed_size_list(column.type) and column.type.list_size == len(self.labels)):
            return False
        numbers = column.flatten().to_numpy(zero_copy_only=False)  # A null comes as NaN or None.
        return numbers.dtype.kind in "biuf" and bool(((numbers >= 0) & (numbers <= 1)).all())

    def trivial_logits(self, targets: np.ndarray) -> np.ndarray:
        """Return each label's logit in a model that gives every row the mean of these targets."""
        return self.logits_for(self.as_matrix(targets).sum(axis=0) / max(len(targets), 1))

    def check_has_probabilities(self, what: str) -> None:
        if not self.has_classes:
            raise TextprepError(f"{what} needs a model of classes or labels. This is a regression model.")

    def sureness(self, logits: np.ndarray) -> np.ndarray:
        """Return a number for each row, which is low where the text fits no label well."""
        raise NotImplementedError

    def margins(self, logits: np.ndarray) -> np.ndarray:
        """Return a number for each row, which is low where the model nearly gave another answer."""
        return self.sureness(logits)

    def answer_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability that each row's whole answer is right, given the labels' probabilities."""
        raise NotImplementedError

    @abstractmethod
    def support(self, logits: np.ndarray, answer: np.ndarray) -> np.ndarray:
        """Return a number for each row, which is higher where the logits favour this one answer more."""

    def at_temperature(self, temperature: float) -> Self:
        """Return the task that gives the same answers once the logits are divided by `temperature`."""
        return self

    def with_threshold(self, threshold: float) -> Self:
        raise TextprepError(
            f"--threshold is for multi-label tasks, but this task is {self.kind}. Leave out --threshold."
        )

    def tuned(self, outcomes: Outcomes) -> tuple[Self, Outcomes]:
        """Return the task and its outcomes at the threshold that suits these rows best.

        A task that takes no threshold, or that was given one, stays as it is.
        """
        return self, outcomes

    @abstractmethod
    def _prediction(self, logits: np.ndarray) -> Any:
        """Return the `prediction` column for these logits."""

    def answers(self, logits: np.ndarray, top_k: int | None = None) -> pa.RecordBatch:
        """Return the columns that `predict` adds."""
        columns = {"prediction": self._prediction(logits)}
        if top_k:
            top = (
                np.argsort(-logits, axis=1, kind="stable")[:, :top_k]
                if top_k > 1
                else logits.argmax(1)[:, None]
            )
            probabilities = np.take_along_axis(self.probabilities(logits), top, axis=1)
            offsets = np.arange(len(top) + 1) * top.shape[1]
            columns["top_labels"] = pa.LargeListArray.from_arrays(offsets, self._names.take(top.ravel()))
            columns["top_probabilities"] = pa.LargeListArray.from_arrays(offsets, probabilities.ravel())
        elif self.has_classes:
            by_label = zip(self.labels, np.ascontiguousarray(self.probabilities(logits).T), strict=True)
            columns |= {f"probability_{label}": column for label, column in by_label}
        return pa.record_batch(columns)

    @abstractmethod
    def outcomes(self, logits: np.ndarray, targets: np.ndarray) -> Outcomes:
        """Compare each row's logits with its target.

        The losses equal those of `training.losses` without class weights.
        """

    @abstractmethod
    def _scores(self, outcomes: Outcomes) -> dict[str, Any]: ...

    @abstractmethod
    def _effects(self, outcomes: Outcomes) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def names(self, answer: np.ndarray) -> Sequence[str | float]:
        """Return one row's target or prediction as its labels or its score."""

    def score(self, outcomes: Outcomes) -> dict[str, Any]:
        return {"rows": len(outcomes.targets), "loss": float(outcomes.losses.mean())} | self._scores(outcomes)

    def effects(self, outcomes: Outcomes) -> dict[str, np.ndarray]:
        """Return how much each row moves each of `metrics`, up to a constant."""
        return self._effects(outcomes) | {"loss": mean_effects(outcomes.losses)}

    def score_with_intervals(self, outcomes: Outcomes, groups: np.ndarray | None = None) -> dict[str, Any]:
        scores, effects = self.score(outcomes), self.effects(outcomes)
        found = {name: interval(name, scores, by_group(effects[name], groups)) for name in self.metrics}
        return scores | {"intervals": {name: ends for name, ends in found.items() if ends}}

    def worst_mistakes(self, outcomes: Outcomes) -> list[Mistake]:
        targets, predicted, errors, *_ = outcomes
        wrong = np.flatnonzero(errors)
        rows = wrong[np.argsort(-np.abs(errors[wrong]), kind="stable")[:MOST_MISTAKES]].tolist()
        return [Mistake(n, self.names(targets[n]), self.names(predicted[n]), float(errors[n])) for n in rows]

    def confusion(self, outcomes: Outcomes) -> Confusion | None:
        return None

    def reliability(self, outcomes: Outcomes) -> Reliability | None:
        return None

    def describe_constant(self, answer: np.ndarray) -> str:
        """Describe the answer for the warning that a model gives one answer to every row."""
        return "the same"
