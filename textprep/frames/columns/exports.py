"""The layouts of annotation tools. Each adapter tells which labels a row's annotators gave."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from textprep.frames.columns.fields import decoded, is_record
from textprep.frames.columns.names import fold, name_key

Row = dict[str, Any]
_SAMPLE_ROWS = 1000
_CHOICES = r'^\{"choices": ?\["[^{}]*"\]\}$'


class Vote(NamedTuple):
    """One annotator's answer."""

    chosen: list[str]
    asked: str | None = None  # The only label that they were asked about, if not about all.
    is_blank: bool = False  # They submitted no answer. Where a text may have several labels, that means none.


@dataclass(frozen=True)
class Export:
    tool: str
    votes: Callable[[Row, str], list[Vote]]  # Those of a row, for a label column.
    labels: Collection[str] = ()  # The label columns, where the layout says which they are.
    task: str | None = None  # The column that is equal in the rows of one text.
    bookkeeping: Collection[str] = ()  # Neither texts nor labels.
    empty_is_answer: bool = False  # Whether choosing no label can differ from skipping the row.
    separator: str | None = None  # What joins several labels in one cell.
    in_columns: bool = False  # Whether `votes` can read any of the table's columns.

    def decides(self, label: str, schema: pa.Schema) -> bool:
        """Tell whether annotators gave this column, and it was not just one of the task's own."""
        return label in (schema.names if self.in_columns else self.labels)


def find_export(frame: pa.RecordBatch) -> Export | None:
    """Recognise an annotation tool's export from its first frame, or return None."""
    adapters = (_label_studio, _label_studio_flat, _prodigy, _spacy, _doccano)
    return next(filter(None, (adapter(frame, set(frame.schema.names)) for adapter in adapters)), None)


def _label_studio(frame: pa.RecordBatch, names: set[str]) -> Export | None:
    """Recognise Label Studio's full export, where a row is a task with its `data` and its annotations."""
    column = min(names & {"annotations", "completions"}, default=None)
    if not (column and "data" in names and any(isinstance(data, dict) for data in _sample(frame, "data"))):
        return None

    def answers(annotations: Any) -> Iterator[dict[str, list[str]]]:
        done = [one for one in _records(annotations) if not (one.get("was_cancelled") or one.get("skipped"))]
        for annotation in [one for one in done if one.get("ground_truth")] or done:
            results = ((one.get("from_name"), one.get("value")) for one in _records(annotation.get("result")))
            yield {str(name): chosen for name, value in results if (chosen := _control_values(value))}

    def votes(row: Row, label: str) -> list[Vote]:
        found = answers(decoded(row[column]))
        if label == column:  # No control was seen in the first frame, so any single one is it.
            return [Vote(chosen) for answer in found if len(answer) == 1 for chosen in answer.values()]
        return [Vote(answer.get(label, []), is_blank=label not in answer) for answer in found]

    cells = map(decoded, frame[column].to_pylist())
    labels = dict.fromkeys(name for cell in cells for answer in answers(cell) for name in answer)
    return Export("Label Studio", votes, labels or [column], bookkeeping=names - {"data"})


def _label_studio_flat(frame: pa.RecordBatch, names: set[str]) -> Export | None:
    """Recognise Label Studio's JSON-MIN and CSV exports.

    A row is an annotation, with a column for each field of the task and each control.
    """
    strings = (
        column[:_SAMPLE_ROWS] for column in frame.columns if column.type in (pa.string(), pa.large_string())
    )
    has_choices = (pc.match_substring_regex(column, _CHOICES).true_count for column in strings)
    if not ({"annotation_id", "annotator"} <= names or any(has_choices)):
        return None

    def votes(row: Row, label: str) -> list[Vote]:
        value = decoded(row[label])
        if is_record(value):
            value = [name for one in _as_list(value) for name in _control_values(one)]
        return _plain_votes(value)  # An empty cell is no vote, since these exports do not say who skipped.

    bookkeeping = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
    return Export(
        "Label Studio", votes, task="id" if "id" in names else None, bookkeeping=bookkeeping, in_columns=True
    )


def _prodigy(frame: pa.RecordBatch, names: set[str]) -> Export | None:
    """Recognise a Prodigy export.

    A row accepts or rejects its `label`, or has the options that were chosen in `accept`.
    """
    if not ("answer" in names and names & {"label", "accept"}):
        return None
    answers = [fold(str(answer)) for answer in _sample(frame, "answer") if answer]
    if 2 * sum(answer in ("accept", "reject", "ignore") for answer in answers) <= len(answers):
        return None

    def votes(row: Row, label: str) -> list[Vote]:
        if (answer := fold(str(row["answer"]))) not in ("accept", "reject"):
            return []
        if label == "answer":
            return [Vote([answer])]
        is_accepted = answer == "accept"
        if label not in ("label", "accept"):  # Another field of the task, which the answer is about.
            return _plain_votes(decoded(row[label])) if is_accepted else []
        if isinstance(chosen := decoded(row.get("accept")), list):
            return [Vote([str(option) for option in chosen])] if is_accepted else []
        asked = _plain_votes(row.get("label"))
        return [Vote(vote.chosen if is_accepted else [], vote.chosen[0]) for vote in asked]

    # Where every row asks about the same label, the answers are the two classes.
    is_yes_or_no = "accept" not in names and len(set(map(str, frame["label"].to_pylist()))) == 1
    label = "accept" if "accept" in names else "answer" if is_yes_or_no else "label"
    bookkeeping = {name for name in names if name.startswith("_")} | {"answer", "options", "config"}
    task = "_input_hash" if "_input_hash" in names else None
    return Export("Prodigy", votes, [label], task, bookkeeping, in_columns=True)


def _spacy(frame: pa.RecordBatch, names: set[str]) -> Export | None:
    """Recognise spaCy's format, where `cats` has a 0 or 1 for each label."""
    if "cats" not in names or not any(isinstance(cats, dict) for cats in _sample(frame, "cats")):
        return None

    def votes(row: Row, label: str) -> list[Vote]:
        cats = decoded(row["cats"])
        scores = (
            {k: v for k, v in cats.items() if isinstance(v, int | float)} if isinstance(cats, dict) else {}
        )
        return [Vote([name for name, score in scores.items() if score >= 0.5])] if scores else []

    others = sorted(name for name in names if name_key(name) in ("label", "labels"))
    return None if others else Export("spaCy", votes, ["cats"], empty_is_answer=True)


def _doccano(frame: pa.RecordBatch, names: set[str]) -> Export | None:
    """Recognise a doccano export.

    Each annotator has a file, in which a row that they have not labelled has an empty `label`.
    """
    if not {"id", "label", "Comments"} <= names or any(map(is_record, _sample(frame, "label"))):
        return None
    return Export(
        "doccano",
        lambda row, label: _plain_votes(decoded(row[label])),
        ["label"],
        "id",
        ["Comments"],
        separator="#",
    )


def _control_values(value: Any) -> list[str]:
    """Return what a Label Studio control says of the whole text. One with a `start` is only about a span."""
    if not isinstance(value, dict) or value.get("start") is not None:
        return []
    found: Any = next(
        (value[key] for key in ("choices", "taxonomy", "rating", "number") if value.get(key) is not None), []
    )
    return ["/".join(map(str, _as_list(item))) for item in _as_list(found)]


def _plain_votes(value: Any) -> list[Vote]:
    chosen = [
        str(item) for item in _as_list(value) if item is not None and item == item and str(item).strip()
    ]
    return [Vote(chosen)] if chosen else []


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _records(value: Any) -> list[Row]:
    # A list of records is a list of JSON strings in a frame, and so in the CSV that `predict` writes.
    return [item for item in map(decoded, _as_list(value)) if isinstance(item, dict)]


def _sample(frame: pa.RecordBatch, name: str) -> Iterator[Any]:
    return map(decoded, frame[name][:_SAMPLE_ROWS].to_pylist())
