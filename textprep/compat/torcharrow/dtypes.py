"""torcharrow.dtypes: each is a pyarrow type. Any Arrow column may hold nulls, so `nullable` is ignored."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from textprep.compat.torcharrow._absent import explain_absent

__getattr__ = explain_absent(__name__)


def _with_constructor(dtype: pa.DataType) -> tuple[pa.DataType, Callable[..., pa.DataType]]:
    return dtype, lambda nullable=False: dtype


boolean, Boolean = _with_constructor(pa.bool_())
string, String = _with_constructor(pa.string())
int8, Int8 = _with_constructor(pa.int8())
int16, Int16 = _with_constructor(pa.int16())
int32, Int32 = _with_constructor(pa.int32())
int64, Int64 = _with_constructor(pa.int64())
float32, Float32 = _with_constructor(pa.float32())
float64, Float64 = _with_constructor(pa.float64())


def List(item_dtype: pa.DataType, nullable: bool = False) -> pa.DataType:
    return pa.list_(item_dtype)


def Field(name: str, dtype: pa.DataType) -> pa.Field:
    return pa.field(name, dtype)


def Struct(fields: Sequence[pa.Field], nullable: bool = False) -> pa.DataType:
    return pa.struct(fields)
