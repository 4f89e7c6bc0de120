"""Help with unit tests for your own steps. It works offline, and imports no torch."""

import math
import pickle
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import pyarrow as pa
import tokenizers

from textprep.base.conversion import as_array, as_table, is_from, is_string, is_table
from textprep.errors import TextprepError
from textprep.steps.tokenizer import Tokenizer
from textprep.steps.tokenizer_files import byte_level_definition

__all__ = ["assert_frames_equal", "check_step", "tiny_tokenizer"]

# Longest first, or the merges for "is" would break up "this".
_WORDS = "great dull film fine good plot this very and bad but not the was an is it a"
_COLUMN = "values"  # What a lone column is called, as a frame.
_MAX_SPLITS = 16


@cache
def tiny_tokenizer() -> Tokenizer:
    """Return a small tokenizer for tests, which needs no download.

    It is a byte-level BPE with RoBERTa's special ids. It knows a few words, and spells out any other text.
    """
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [space + word for space in ("Ġ", "") for word in _WORDS.split()]
    merges = dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word)))
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokens = [*specials, *alphabet, *map("".join, merges)]
    definition = byte_level_definition({token: code for code, token in enumerate(tokens)}, list(merges))
    return Tokenizer(definition, {"model_max_length": 512}, False, "tokenizers")


def assert_frames_equal(
    actual: Any, expected: Any, *, check_types: bool = False, tolerance: float = 0
) -> None:
    """Assert that two frames, or two columns, are equal, and show the first row that differs.

    Chunks and the order of columns do not count. NaN equals NaN, and a null equals only a null.

    Args:
        actual: The frame or column to check, of any kind that the steps take.
        expected: The frame or column that it should equal. A dict of lists or a list will do.
        check_types: Whether the types must match too, so that `int32` differs from `int64`.
        tolerance: How far two numbers may differ and still count as equal.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if difference := _difference(_as_table(actual), _as_table(expected), check_types, tolerance):
        raise AssertionError(difference)


def check_step(
    step: Callable[[Any], Any], sample: Any, *, keeps_nulls: bool = True, tolerance: float = 0
) -> None:
    """Assert that a step of your own is safe in any pipeline.

    The step must leave its input unchanged, give the same result however its input is sliced, chunked or
    split, accept empty input, and survive pickling. An `AssertionError` names the first rule that it breaks.

    Args:
        step: A function that takes an Arrow column or frame, and returns a column or a frame.
        sample: A column or frame of at least two rows to try the step on. A few awkward rows are best.
        keeps_nulls: Whether the step must turn a null row into a null row. Pass `False` if it drops or fills
            nulls on purpose.
        tolerance: How far two numbers may differ and still count as equal.
    """
    __tracebackhide__ = True
    table = _as_table(sample)
    if len(table) < 2:
        raise TextprepError("check_step needs a sample of at least two rows, so that it can split them.")
    given = _as_frame if is_table(sample) else _as_column

    def run(rule: str, *inputs: Any, using: Callable[[Any], Any] = step) -> pa.Table:
        results = [_run(using, value, rule, list_type) for value in inputs]
        for result in results:
            _require(rule, _schema_difference(result, results[0], check_types=True))
        schemas = (pa.schema((one.name, _plain(one.type)) for one in result.schema) for result in results)
        return pa.concat_tables(map(pa.Table.cast, results, schemas))

    list_type = None
    whole = run("accept the sample", given(table))
    list_type = whole.schema.types[0] if whole.num_columns == 1 else None

    def same(rule: str, result: pa.Table, expected: pa.Table = whole) -> None:
        _require(rule, _difference(result, expected, True, tolerance))

    same("give the same result when called again", run("accept the sample again", given(table)))
    for rule, inputs in _layouts(table, given):
        same(rule, run(rule, *inputs))
    rule = "accept empty input"
    same(rule, run(rule, given(table.slice(0, 0))), whole.slice(0, 0))
    if keeps_nulls:
        rule = "keep a null row null (else pass keeps_nulls=False)"
        same(rule, run(rule, given(_after_null_row(table))), _after_null_row(whole))
        same(rule, run(rule, given(_after_null_row(table)[:1])), _after_null_row(whole)[:1])
    rule = "survive pickling"
    same(rule, run(rule, given(table), using=_pickled(step)))


def _layouts(table: pa.Table, given: Callable[[pa.Table], Any]) -> Iterator[tuple[str, list[Any]]]:
    """Yield ways to hand over the same rows, each with the rule that it tests."""
    rows = len(table)
    padded = given(pa.concat_tables([table[-1:], table, table[:1]]))
    yield "give the same result for sliced input", [padded[1:-1]]
    chunked = pa.concat_tables([table[:1], table.slice(0, 0), table[1:]])
    yield "give the same result for chunked input", [chunked if given is _as_frame else chunked[_COLUMN]]
    splits = [[0, cut, rows] for cut in range(1, rows, math.ceil(rows / _MAX_SPLITS))]
    for cuts in [*splits, [*range(min(rows, _MAX_SPLITS)), rows]]:
        parts = [given(table[start:stop]) for start, stop in pairwise(cuts)]
        yield f"give the same result for any split into frames (here after rows {cuts[1:-1]})", parts


def _run(step: Callable[[Any], Any], value: Any, rule: str, list_type: pa.DataType | None) -> pa.Table:
    """Run the step, check that it leaves its input unchanged, and return its result as a table.

    A Python list that is empty, or holds only None, shows no type. Such a result is given `list_type`.
    """
    before = pickle.loads(pickle.dumps(_as_table(value)))
    try:
        output = step(value)
        if isinstance(output, list) and all(cell is None for cell in output):
            output = pa.nulls(len(output), list_type)
        result = _as_table(output)
        result.validate(full=True)
    except Exception as error:
        raise AssertionError(f"The step must {rule}, but: {type(error).__name__}: {error}") from error
    _require("leave its input unchanged", _difference(_as_table(value), before, True, 0))
    return result


def _pickled(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    try:
        return pickle.loads(pickle.dumps(step))
    except Exception as error:
        raise AssertionError(
            f"The step must survive pickling, but: {error}. "
            "Define it at the top of a module, and bind its options with functools.partial."
        ) from error


def _require(rule: str, difference: str | None) -> None:
    if difference:
        raise AssertionError(f"The step must {rule}. {difference}")


def _difference(actual: pa.Table, expected: pa.Table, check_types: bool, tolerance: float) -> str | None:
    if difference := _schema_difference(actual, expected, check_types=check_types):
        return difference
    rows = actual.to_pylist(), expected.to_pylist()
    shorter, longer = sorted(rows, key=len)
    counts = f"There are {len(actual)} rows, expected {len(expected)}. " if longer[len(shorter) :] else ""
    for row, (got, wanted) in enumerate(zip(*rows, strict=False)):
        if names := [name for name in wanted if not _equal(got[name], wanted[name], tolerance)]:
            return f"{counts}Row {row + 1} differs in {names}:\n  actual:   {got}\n  expected: {wanted}"
    kind = "extra" if len(actual) > len(expected) else "missing"
    return f"{counts}Row {len(shorter) + 1} is {kind}: {longer[len(shorter)]}" if counts else None


def _schema_difference(actual: pa.Table, expected: pa.Table, *, check_types: bool) -> str | None:
    if sorted(actual.column_names) != sorted(expected.column_names):
        return f"The columns are {actual.column_names}, expected {expected.column_names}."
    for name in expected.column_names if check_types else []:
        got, wanted = _plain(actual[name].type), _plain(expected[name].type)
        if got != wanted:
            return f"Column {name!r} has the type {got}, expected {wanted}."
    return None


def _equal(actual: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        pairs = zip(actual, expected, strict=True)
        return len(actual) == len(expected) and all(_equal(*pair, tolerance) for pair in pairs)
    if isinstance(actual, dict) and isinstance(expected, dict):
        return _equal(sorted(actual.items()), sorted(expected.items()), tolerance)
    if type(actual) in (int, float) and type(expected) in (int, float):
        both_nan = math.isnan(actual) and math.isnan(expected)
        return both_nan or actual == expected or abs(actual - expected) <= tolerance
    return actual == expected


def _plain(kind: pa.DataType) -> pa.DataType:
    """Return the one type that stands for all the layouts that hold the same values."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _plain(field.type)) for field in kind)
    if pa.types.is_large_binary(kind):
        return pa.binary()
    return pa.string() if is_string(kind) else kind


def _after_null_row(table: pa.Table) -> pa.Table:
    return table.take(pa.array([None, *range(len(table))], pa.int64()))


def _as_table(value: Any) -> pa.Table:
    if is_from("pandas", "DataFrame", value):
        value = value.reset_index(drop=True)
    return as_table(value if is_table(value) else {_COLUMN: as_array(value)})


def _as_frame(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch({name: _as_column(table, name) for name in table.column_names})


def _as_column(table: pa.Table, name: str = _COLUMN) -> pa.Array:
    """Copy a column to offset 0, so that a step can change neither the sample nor the next check."""
    return pa.concat_arrays([as_array(table[name])])
