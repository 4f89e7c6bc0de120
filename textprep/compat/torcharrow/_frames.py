"""A column over an Arrow array, and a frame over a record batch."""

import re
from collections import defaultdict, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial, partialmethod
from numbers import Integral
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.utils.data import IterDataPipe

from textprep.base.conversion import as_array, as_table, is_string, is_table
from textprep.compat.torcharrow._absent import explain_absent
from textprep.compat.torcharrow._methods import ListMethods, StringMethods
from textprep.errors import ColumnTypeError, TextprepError, listed
from textprep.steps.columns import assign
from textprep.steps.lists import check_choice


class _Rows:
    """What columns and frames have in common."""

    def __init__(self, data: Any) -> None:
        if not isinstance(data, pa.Array | pa.RecordBatch):
            raise TypeError(f"To make one from data, call {type(self).__name__.lower()}, in lower case.")
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self: Any) -> str:
        return f"{type(self).__name__}({len(self):,} rows of {self.dtype}: {list(self[:5])!r:.400})"

    def __arrow_c_array__(self, requested_schema: Any = None) -> Any:
        return self._data.__arrow_c_array__(requested_schema)

    def __getitem__(self, key: Any) -> Any:
        """Return the row at an index, or the rows of a slice or of a column of booleans."""
        if isinstance(key, Integral):
            return next(iter(type(self)(self._data.take([range(len(self))[int(key)]]))))
        return type(self)(self._data[key] if isinstance(key, slice) else self._data.filter(as_array(key)))

    def to_pylist(self: Any) -> list[Any]:
        return list(self)

    def map(self, arg: Any, na_action: str | None = None, dtype: Any = None, columns: Any = None) -> Any:
        """Apply a function or a dict to each row, or a function to the cells of some `columns`."""
        if isinstance(arg, Mapping):
            arg = arg.__getitem__ if isinstance(arg, defaultdict) else arg.get
        rows = zip(*self._parts(columns), strict=True)
        return column([None if na_action and None in row else arg(*row) for row in rows], dtype)

    def transform(self, func: Any, dtype: Any = None, format: str = "column", columns: Any = None) -> Any:
        """Call a function once on all the rows, given as a "column", a "python" list or a "torch" tensor."""
        formats: Any = {"column": lambda part: part, "python": list, "torch": lambda part: part.to_tensor()}
        check_choice("format", format, list(formats))
        result = column(func(*map(formats[format], self._parts(columns))), dtype)
        if len(result) != len(self):
            raise TextprepError(f"The function gave {len(result)} rows for {len(self)}. Give one for each.")
        return result

    def _parts(self, columns: Sequence[str] | None) -> list[Any]:
        return [self] if columns is None else [self[name] for name in columns]

    __getattr__ = staticmethod(explain_absent("A column or frame"))  # type: ignore[misc]


class Column(_Rows):
    """A column, which never changes. textprep's steps take it as they take an Arrow array."""

    dtype = property(lambda self: _dtype_of(self._data.type))
    null_count = property(lambda self: self._data.null_count)
    str = property(StringMethods)
    list = property(ListMethods)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._data.to_pylist())

    def to_arrow(self) -> pa.Array:
        return self._data

    def to_pandas(self) -> Any:
        return self._data.cast(self.dtype).to_pandas()

    def to_tensor(self, conversion: Any = None) -> Any:
        """Convert numbers to a tensor, or apply a conversion. Strings stay in Python lists."""
        if conversion:
            return conversion(self)
        if self.dtype in (pa.string(), pa.list_(pa.string())):
            return list(self)
        if self.null_count or pa.types.is_nested(self.dtype):
            raise ColumnTypeError(f"Cannot make a tensor of {self!r}. Fill nulls; give lists a PadSequence.")
        values = self._data if self.dtype != pa.null() else self._data.cast(pa.int64())  # It has no rows.
        return torch.from_numpy(values.to_numpy(zero_copy_only=False, writable=True))

    def _compute(self, function: Any, *others: Any) -> "Column":
        operands = [other._data if isinstance(other, Column) else other for other in others]
        return Column(function(self._data, *operands))

    def __add__(self, other: Any) -> NoReturn:
        raise TypeError("A column has no arithmetic. Use column.map, or pyarrow.compute on to_arrow().")

    __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __add__


# These operators give columns of booleans, with which to choose rows.
_OPERATORS = {"eq": pc.equal, "ne": pc.not_equal, "lt": pc.less, "le": pc.less_equal, "gt": pc.greater}
_OPERATORS |= {"ge": pc.greater_equal, "and": pc.and_, "or": pc.or_, "invert": pc.invert}
for _name, _function in _OPERATORS.items():
    setattr(Column, f"__{_name}__", partialmethod(Column._compute, _function))


class DataFrame(_Rows):
    """Named columns of one length. Only `frame[name] = ...` changes a frame. Its methods return new ones."""

    columns = property(lambda self: self._data.schema.names)
    dtype = property(lambda self: pa.struct([(name, self[name].dtype) for name in self.columns]))

    def __iter__(self) -> Iterator[Any]:
        return map(partial(_named_row, tuple(self.columns)), zip(*self._parts(self.columns), strict=True))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, key: Any) -> Any:
        """Return the column of a name, the frame of a list of names, or else rows as a column does."""
        if isinstance(key, str):
            return Column(self._data.column(*self._known([key])))
        if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
            return DataFrame(self._data.select(self._known(key)))
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> NoReturn:
        is_column = "_data" in vars(self) and name in self  # It has no data while it is being unpickled.
        raise AttributeError(f'Use frame["{name}"] for a column.') if is_column else super().__getattr__(name)

    def __setitem__(self, name: str, values: Any) -> None:
        new = {name: column(values).to_arrow()}
        self._data = assign(self._data, **new) if self.columns else pa.record_batch(new)

    def drop(self, columns: str | Sequence[str]) -> "DataFrame":
        names = self._known([columns] if isinstance(columns, str) else columns)
        return DataFrame(self._data.drop_columns(names))

    def select(self, *args: str, **kwargs: Any) -> "DataFrame":
        """Keep the named columns, and add those of the keywords. "*" names all, and "-name" drops one."""
        named = [self.columns if name == "*" else [name] for name in args if name[0] != "-"]
        frame = dataframe({name: self[name] for names in named for name in names} | kwargs)
        return frame.drop([name[1:] for name in args if name[0] == "-"])

    def to_arrow(self) -> pa.Table:
        return pa.table(self._data)

    def to_pandas(self) -> Any:
        return self._data.cast(pa.schema(self.dtype)).to_pandas()

    def to_tensor(self, conversion: Any = None) -> Any:
        """Return a named tuple of tensors. `conversion` maps names to conversions such as PadSequence."""
        conversions = dict.fromkeys(self.columns) | (conversion or {})
        tensors = [self[name].to_tensor(how) for name, how in conversions.items()]
        return _named_row(tuple(conversions), tensors)

    def _known(self, names: Sequence[str]) -> Sequence[str]:
        if unknown := [name for name in names if name not in self]:
            raise KeyError(f"The frame has no column {listed(unknown)}. It has {listed(self.columns)}.")
        return names


def column(data: Any = (), dtype: Any = None, device: str = "") -> Any:
    """Make a column. Without a `dtype`, Python's integers become int64 and its floats float32."""
    if isinstance(dtype, pa.StructType) or is_table(data):
        return dataframe(data, dtype)
    data = data.tolist() if isinstance(data, torch.Tensor) else data
    array = as_array(data)
    if dtype is None and isinstance(data, list | tuple):
        dtype = _dtype_of(array.type, narrow=True)
    return Column(array if dtype in (None, _dtype_of(array.type)) else array.cast(dtype))


def dataframe(data: Any = (), dtype: Any = None, columns: Any = None, device: str = "") -> DataFrame:
    """Make a frame from a table, a dict of columns, or rows: dicts, or cells that `columns` names."""
    dtypes = dict.fromkeys(columns or []) if dtype is None else {field.name: field.type for field in dtype}
    if not is_table(data):
        rows = list(data)
        dtypes = dtypes or {name: None for row in rows if isinstance(row, Mapping) for name in row}
        rows = [[row[name] for name in dtypes] if isinstance(row, Mapping) else row for row in rows]
        if wrong := [row for row in rows if isinstance(row, str) or not 0 < len(row) == len(dtypes)]:
            raise TypeError(f"`columns` must name each cell, got {list(dtypes)} for {wrong[0]!r:.80}.")
        data = {name: [row[place] for row in rows] for place, name in enumerate(dtypes)}
    elif not isinstance(data, Mapping):
        data = as_table(data)
    names = dtypes or getattr(data, "column_names", data)
    return DataFrame(pa.record_batch({name: column(data[name], dtypes.get(name))._data for name in names}))


from_arrow = column  # It makes a frame of a table or a record batch.


def DataFrameMaker(
    source_dp: Any, dataframe_size: int = 1000, dtype: Any = None, dtype_generator: Any = None, **options: Any
) -> IterDataPipe:
    """Gather rows into frames, as TorchData's stage `.dataframe`. The options are those of `dataframe`."""
    dtype = dtype_generator() if dtype is None and dtype_generator else dtype
    return source_dp.batch(dataframe_size).map(partial(dataframe, dtype=dtype, **options))


# A plain method is found before the stage that torchdata 0.9 registers, which needs the real TorchArrow.
IterDataPipe.dataframe = DataFrameMaker  # type: ignore[attr-defined]


def _dtype_of(kind: pa.DataType, *, narrow: bool = False) -> pa.DataType:
    """Return the dtype of an Arrow type, however it stores strings and lists. `narrow` gives float32."""
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return pa.list_(_dtype_of(kind.value_type, narrow=narrow))
    if narrow and pa.types.is_floating(kind):
        return pa.float32()
    return pa.string() if is_string(kind) else kind


def _named_row(names: tuple[str, ...], values: Any) -> Any:
    return _row_type(names)(*values)


@cache
def _row_type(names: tuple[str, ...]) -> type:
    """Make a named tuple that can be pickled, so that a DataLoader's worker can send it."""
    base = namedtuple("base", [re.sub(r"\W", "_", name) for name in names], rename=True)  # type: ignore[misc]
    return type("Row", (base,), {"__reduce__": lambda row: (_named_row, (names, tuple(row)))})
