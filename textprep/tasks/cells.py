"""Label cells as people write them: names, lists of names, 0/1 flags and numbers."""

import ast
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.frames.origin import place

SEPARATORS = ["|", ";", ",", "#"]  # Those that may join a row's labels, unless another is given.
# The keys of labels that may stand for an empty cell. "none" and "unknown" are too often classes.
NA_LABELS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-"})
# A leading mark must stand before a word, so that ";D" and the number ",75" stay whole.
_STRAY = re.compile(r"^\s*[|;,]+\s*(?=[^\W\d]\w)|(?<![|;,\s])\s*[|;,][|;,\s]*$")
_YES, _NO = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n", ""}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+\.?\d*""")
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[ \xa0\u202f](?=\d{3}(?!\d))")
# Our own CSV output puts this before a cell that a spreadsheet would run as a formula.
_FORMULA_GUARD = re.compile(r"^'\s*(?=[-=+@＝＋－＠])")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([.,]\d+)?") for mark in ".,"}


class UnknownLabelError(TextprepError):
    """A label that the model cannot be scored on."""


class UnknownClassError(UnknownLabelError):
    """A label that names none of the model's classes, perhaps because its class has been renamed."""


def label_cells(frame: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
    """Return each row's label as one string, or null where it is blank.

    Several labels read as a list: ['a', 'b'].
    """
    if len(columns) > 1:
        flags = np.stack([_flags(frame, name) for name in columns], axis=1)
        patterns, rows = np.unique(flags, axis=0, return_inverse=True)
        cells = [
            None if (pattern < 0).all() else repr([columns[n] for n in np.flatnonzero(pattern > 0).tolist()])
            for pattern in patterns
        ]
        return pa.array(cells, pa.large_string()).take(rows.ravel())
    column = frame[columns[0]]
    if hasattr(column, "value_lengths"):
        lists = [None if row is None else repr([str(label) for label in row]) for row in column.to_pylist()]
        return pa.array(lists, pa.large_string())
    strings = _strings(frame, columns[0])
    blanks = ["", "-"] if columns[0] == "gold_label" else [""]  # SNLI's mark where annotators disagreed.
    return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(strings), pa.array(blanks)), None, strings)


def slot_cells(frame: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
    """Return each row's labels as a list, from columns that each hold one label's name, -1 or nothing."""
    rows = ([cell for cell in row if label_key(cell) != "-1"] for row in _filled(frame, columns))
    return pa.array([repr(row) if row else None for row in rows], pa.large_string())


def are_slots(frame: pa.RecordBatch, columns: Sequence[str]) -> bool:
    """Tell whether several columns hold the names of a row's labels, as cat_1 and cat_2 may.

    They do not if rows often repeat a name, since each column then answers a question of its own.
    """
    rows = [[key for key in map(label_key, row) if key not in NA_LABELS] for row in _filled(frame, columns)]
    keys = [key for row in rows for key in row]
    names = {key for key in set(keys) - _YES - _NO if parse_number(key, None) is None}
    repeats = [len(set(row)) < len(row) for row in rows if len(row) > 1]
    return 2 * sum(key in names for key in keys) > len(keys) and 10 * sum(repeats) <= len(repeats)


def can_say_none(frame: pa.RecordBatch, columns: Sequence[str]) -> bool:
    """Tell whether the columns have a way to say that no label applies: an empty list, or a 0 in each."""
    cells = (cell for name in columns for cell in label_cells(frame, [name]).drop_null().unique().to_pylist())
    if len(columns) > 1:
        return any(label_key(cell) in _NO for cell in cells)
    return any(as_list(cell) is not None or as_bare_list(cell) for cell in cells)


def map_cells(cells: pa.Array, change: Callable[[str], str | None]) -> pa.Array:
    """Apply a function once to each different cell. Nulls stay."""
    encoded = cells.dictionary_encode()
    changed = list(map(change, encoded.dictionary.to_pylist()))
    return pa.array(changed, pa.large_string()).take(encoded.indices)


def without_stray_separators(cell: str, keeps: Callable[[str], bool] = lambda _: False) -> str:
    """Drop a separator from the ends of a label, or of each label in a list, unless `keeps` that label."""

    def bare(label: str) -> str:
        rest = _STRAY.sub("", label)
        return label if rest == label or keeps(label) or not any(map(str.isalnum, rest)) else rest

    labels = as_list(cell)
    if labels is None:
        return bare(cell)
    bare_labels = list(map(bare, labels))
    return cell if bare_labels == labels else repr(bare_labels)


def targets_as_numpy(targets: pa.Array) -> np.ndarray:
    """Return the targets as an array of [rows], or of [rows, labels] from fixed-size lists.

    Integers come as int64.
    """
    is_matrix = pa.types.is_fixed_size_list(targets.type)
    values = (targets.flatten() if is_matrix else targets).to_numpy(zero_copy_only=False)
    values = values.astype(np.int64, copy=False) if values.dtype.kind in "iu" else values
    return values.reshape(-1, targets.type.list_size) if is_matrix else values


def targets_as_column(targets: np.ndarray) -> pa.Array:
    values = pa.array(targets.ravel())
    return values if targets.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, targets.shape[1])


def label_key(label: str) -> str:
    """Return a key that is equal for all spellings of one label.

    A label may be spelt in another case, with spaces around it, or as 1.0 for 1.
    """
    label = _FORMULA_GUARD.sub("", unicodedata.normalize("NFC", label).strip())
    return re.sub(r"^(-?\d+)(\.0*|,0+)$", r"\1", label.casefold())


def na_advice(label: str) -> str:
    """Return a sentence for an error about this label, if it may stand for an empty cell."""
    return " To read such cells as empty, pass --na-is-missing." if label_key(label) in NA_LABELS else ""


def as_list(cell: str) -> list[str] | None:
    """Return the labels of a cell written as a list, or None for any other cell.

    The list may be written by JSON, Python or NumPy (which puts no commas).
    """
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")) or _LIST_ITEM.sub("", cell[1:-1]).strip(", \n"):
        return None
    try:
        labels = [
            str(ast.literal_eval(item)) if item[0] in "'\"" else item for item in _LIST_ITEM.findall(cell)
        ]
    except (ValueError, SyntaxError):
        return None
    # Three or more of 0 and 1 cannot be different names: they mark labels by position.
    if len(labels) > 2 and set(map(label_key, labels)) <= {"0", "1", "false", "true"}:
        return [str(position) for position, flag in enumerate(labels) if label_key(flag) in _YES]
    return labels


def only_label(cell: str) -> str | None:
    """Return the label in a list of one, "" for an empty list, and None for any other cell."""
    labels = as_list(cell) if len(_LIST_ITEM.findall(cell)) < 2 else None
    return None if labels is None else "".join(labels)


def as_bare_list(cell: str) -> list[str] | None:
    """Return the labels of a list without quotes, such as [price, quality], or None for any other cell."""
    match = re.fullmatch(r"\s*\[([^][]*)\]\s*", cell)
    return [label.strip() for label in match[1].split(",")] if match else None


def split_labels(cell: str, separator: str | None) -> list[str]:
    labels = as_list(cell)
    if labels is None and separator is None:
        labels = as_bare_list(cell)
    if labels is None:
        labels = cell.split(separator) if separator else [cell]
    return [label for label in labels if label.strip()]


def parse_number(cell: str, decimal: str | None) -> float | None:
    cell = _FORMULA_GUARD.sub("", _SPACE_IN_NUMBER.sub("", cell).strip())
    cell = cell.removesuffix("%").rstrip().replace("−", "-")
    if "," in cell and decimal == ".":
        cell = cell.replace(",", "") if _GROUPED[","].fullmatch(cell) else cell
    elif "," in cell or (decimal == "," and _GROUPED["."].fullmatch(cell)):
        cell = (cell.replace(".", "") if _GROUPED["."].fullmatch(cell) else cell).replace(",", ".")
    return float(cell) if _NUMBER.fullmatch(cell) and math.isfinite(float(cell)) else None


def decimal_mark(cells: Sequence[str]) -> str:
    """Return the decimal mark that these scores use. It is an error if "1,250" could be read either way."""
    with_comma = [cell.strip() for cell in cells if "," in cell]
    if not with_comma or any(cell.rfind(".") > cell.rfind(",") or cell.count(",") > 1 for cell in with_comma):
        return "."
    if all(_GROUPED[","].fullmatch(cell) for cell in with_comma):
        raise TextprepError(
            f"In the numeric label {with_comma[0]!r} the comma may mark decimals or thousands. Pass "
            "--decimal , if the comma marks decimals, or --decimal . if it marks thousands."
        )
    return ","


def _filled(frame: pa.RecordBatch, columns: Sequence[str]) -> list[list[str]]:
    """Return the cells of each row that are not blank."""
    rows = zip(*(label_cells(frame, [name]).to_pylist() for name in columns), strict=True)
    return [[cell for cell in row if cell is not None] for row in rows]


def _strings(frame: pa.RecordBatch, name: str) -> pa.Array:
    column = frame[name]
    if pa.types.is_floating(column.type):  # pandas writes a missing number as NaN.
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        raise TextprepError(
            f"Column {name!r} holds {column.type}, which cannot be a label. Name another column with "
            "--label-column."
        ) from None


def _flags(frame: pa.RecordBatch, name: str) -> np.ndarray:
    """Read a yes-or-no column as 1 and 0, and as -1 where it is blank."""
    encoded = _strings(frame, name).fill_null("").dictionary_encode()
    codes, keys = encoded.indices.to_numpy(), [label_key(cell) for cell in encoded.dictionary.to_pylist()]
    for code, key in enumerate(keys):
        if key not in _YES | _NO:
            where = place(frame, int(np.argmax(codes == code)))
            raise UnknownLabelError(
                f"{where}: the label column {name!r} holds {key!r}, not 0 or 1.{na_advice(key)}"
            )
    return np.array([key in _YES if key else -1 for key in keys], np.int8)[codes]
