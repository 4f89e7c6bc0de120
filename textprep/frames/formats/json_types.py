"""Chooses the Arrow type for the values under a JSON key, and converts them to it."""

import json
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

LARGEST_EXACT_FLOAT = 2**53
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_KIND_OF_TYPE = {pa.bool_(): bool, pa.int64(): int, pa.float64(): float, pa.string(): str}


@dataclass
class ValueTypes:
    """The kinds of value seen under one key, and the one Arrow type that holds them all."""

    kinds: set[type] = field(default_factory=set)
    largest_integer: int = 0
    items: "ValueTypes | None" = None

    def observe(self, values: list[Any]) -> None:
        kinds = set(map(type, values)) - {type(None)}
        self.kinds |= kinds
        if int in kinds:
            integers = (abs(value) for value in values if type(value) is int)
            self.largest_integer = max(self.largest_integer, *integers)
        if list in kinds:
            self.items = self.items or ValueTypes()
            self.items.observe(list(chain.from_iterable(value for value in values if type(value) is list)))

    def observe_column(self, column: pa.Array) -> None:
        """Note values that Arrow has already parsed to `arrow_type`."""
        if self.items is not None:
            self.items.observe_column(column.flatten())
        elif column.null_count < len(column):
            self.kinds.add(_KIND_OF_TYPE[column.type])
            if column.type == pa.int64():
                extremes = pc.min_max(column).as_py().values()
                self.largest_integer = max(self.largest_integer, *map(abs, extremes))

    def column(self, values: list[Any]) -> pa.Array:
        """Convert values that have been observed to `arrow_type`."""
        kind = self.arrow_type()
        if self.items is not None or (kind == pa.string() and self.kinds != {str}):
            values = [_convert(value, kind) for value in values]
        return pa.array(values, kind)

    def arrow_type(self) -> pa.DataType:
        if self.items is not None:
            # A lone value among lists is a list of one, so it counts as an item.
            largest = max(self.largest_integer, self.items.largest_integer)
            items = ValueTypes(self.items.kinds | (self.kinds - {list}), largest, self.items.items)
            return pa.list_(items.arrow_type())
        if self.kinds == {bool}:
            return pa.bool_()
        if self.kinds == {int} and self.largest_integer < 2**63:
            return pa.int64()
        if float in self.kinds and self.kinds <= {int, float} and self.largest_integer <= LARGEST_EXACT_FLOAT:
            return pa.float64()
        return pa.string()


def _convert(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_list(kind):
        items = value if isinstance(value, list) else [] if value == "" else [value]
        return [_convert(item, kind.value_type) for item in items]
    if not pa.types.is_string(kind) or isinstance(value, str):
        return value
    # Python writes a missing text as NaN.
    return None if value != value else _ENCODER.encode(value)
