"""The names of TorchArrow that text scripts used, as a thin layer over record batches and our own steps."""

from textprep.compat.torcharrow import _torcharrow as _torcharrow, dtypes, functional, pytorch
from textprep.compat.torcharrow._absent import explain_absent
from textprep.compat.torcharrow._frames import Column, DataFrame, column, dataframe, from_arrow

__all__ = ["Column", "DataFrame", "column", "dataframe", "dtypes", "from_arrow", "functional", "pytorch"]
__getattr__ = explain_absent(__name__)
