"""A pandas column of lists or records that stays in Arrow's memory. It is imported only for a pandas frame.

Making a Python list for each row takes far longer than tokenizing does. pandas' own Arrow-backed column
avoids that, but it has some faults with nested types, which the classes here mend.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import no_default


class NestedDtype(pd.ArrowDtype):
    def __str__(self) -> str:
        """Name the type for a Parquet or Feather file. pandas cannot read one that names a nested type."""
        return "object"

    def construct_array_type(self) -> type["NestedArray"]:
        return NestedArray


class NestedArray(pd.arrays.ArrowExtensionArray):
    @property
    def dtype(self) -> pd.ArrowDtype:
        dtype = super().dtype  # pandas uses this class for results too, such as the numbers of `explode`.
        return NestedDtype(dtype.pyarrow_dtype) if pa.types.is_nested(dtype.pyarrow_dtype) else dtype

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = no_default) -> np.ndarray:
        """Give the cells as Python lists. pandas would give NumPy arrays, which `to_csv` abbreviates."""
        if not isinstance(self.dtype, NestedDtype):
            return super().to_numpy(dtype, copy, na_value)
        cells = np.fromiter(self.__arrow_array__().to_pylist(), object, len(self))
        if na_value is not no_default:
            cells[self.isna()] = na_value
        return cells if dtype is None else cells.astype(dtype, copy=False)

    def value_counts(self, dropna: bool = True) -> pd.Series:
        """Count the cells as Python objects, for `describe`. Arrow cannot count nested values."""
        if not isinstance(self.dtype, NestedDtype):
            return super().value_counts(dropna)
        return pd.Series(self.to_numpy()).value_counts(dropna=dropna)
