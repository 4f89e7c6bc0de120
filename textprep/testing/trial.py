"""Runs a step on rows for `check_step`, and turns what it returns into a table that can be compared."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.base.conversion import as_array
from textprep.steps.chunking import Chunks
from textprep.steps.lists import Padded
from textprep.steps.neighbours import Windows
from textprep.steps.ragged import Ragged
from textprep.testing.comparing import COLUMN, difference, plain_type, schema_difference, to_table


class BrokenRuleError(AssertionError):
    """The error for a step that breaks a rule. Its cause is the step's own error, if it raised one."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(f"The step must {rule}{detail}")
        self._rule = rule.partition(" (here")[0]

    def is_like(self, other: "BrokenRuleError") -> bool:
        """Tell whether both show the same fault, though perhaps on different rows."""
        return (self._rule, type(self.__cause__)) == (other._rule, type(other.__cause__))


@dataclass
class Trial:
    step: Callable[[Any], Any]
    takes_frames: bool
    tolerance: float = 0
    schema: pa.Schema = None  # Of the result for the whole sample.

    def input(self, rows: pa.Table) -> Any:
        """Copy the rows to offset 0, so that a step can change neither the sample nor the next check."""
        columns = {name: pa.concat_arrays([as_array(rows[name])]) for name in rows.column_names}
        return pa.record_batch(columns) if self.takes_frames else columns[COLUMN]

    def run(self, rule: str, *parts: pa.Table) -> pa.Table:
        """Run the step on each of these runs of rows, and join the results."""
        results = [self.run_on(rule, self.input(part)) for part in parts]
        for result in results:
            _require_same_schema(rule, result, results[0])
        schema = pa.schema((field.name, plain_type(field.type)) for field in results[0].schema)
        return pa.concat_tables(result.select(schema.names).cast(schema) for result in results)

    def run_on(self, rule: str, value: Any) -> pa.Table:
        """Run the step on this very value, and check that it leaves the value unchanged."""
        before = pickle.loads(pickle.dumps(to_table(value)))
        try:
            result = to_table(self._typed(_independent_of_the_frame(self.step(value))))
            result.validate(full=True)
        except Exception as error:
            raise BrokenRuleError(rule, f", but: {type(error).__name__}: {error}") from error
        require("leave its input unchanged", difference(to_table(value), before, True, 0))
        return result

    def same(self, rule: str, actual: pa.Table, expected: pa.Table) -> None:
        _require_same_schema(rule, actual, expected)
        require(rule, difference(actual, expected, True, self.tolerance))

    def _typed(self, output: Any, name: str = COLUMN) -> Any:
        """Give a Python list that shows no type, such as `[None]` or `[[]]`, its type in earlier results."""
        if isinstance(output, Mapping):
            return {key: self._typed(column, key) for key, column in output.items()}
        if isinstance(output, list) and self.schema and name in self.schema.names and _shows_no_type(output):
            return pa.array(output, self.schema.field(name).type)
        return output


def require(rule: str, found: str | None) -> None:
    if found:
        raise BrokenRuleError(rule, f". {found}")


def _require_same_schema(rule: str, actual: pa.Table, expected: pa.Table) -> None:
    require(rule, schema_difference(actual, expected, check_types=False))
    if found := schema_difference(actual, expected, check_types=True):
        cure = "Arrow guesses a type from the values at hand. Name it, as in pa.array(values, pa.string())."
        require(rule, f"{found}\n{cure}")


def _shows_no_type(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(map(_shows_no_type, value)))


def _independent_of_the_frame(output: Any) -> Any:
    """Remove from our named tuples what rightly depends on the frame: its width, and its rows' numbers."""
    if isinstance(output, Padded):
        lengths = output.mask.sum(axis=1)
        return {"ids": Ragged(output.ids[output.mask], lengths, lengths == 0).to_arrow()}
    if isinstance(output, Windows | Chunks):
        nulls = output[0].is_null().to_numpy(zero_copy_only=False)
        is_first = np.diff(output.rows, prepend=-1) > 0
        return output._replace(
            rows=pa.array(is_first, mask=nulls), starts=pa.array(output.starts, mask=nulls)
        )
    return output
