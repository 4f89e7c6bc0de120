"""What TorchArrow had and this package lacks. Each error names the replacement."""

from functools import partial

from textprep.compat._absent import explain, register_stand_ins

_USE_ARROW = "Use pyarrow or pyarrow.compute on the result of to_arrow(), and from_arrow to come back."
_MODULES = "icolumn idataframe ilist_column imap_column istring_column interop scope velox_rt pytorch.rec"
_NAMES = {
    "me where filter": 'Use a column of booleans as an index, as in frame[frame["label"] > 0].',
    "head tail firstx": "Use a slice, as in frame[:5] for rows and column.list.slice(stop=5) for tokens.",
    "cast from_pysequence from_pandas from_tensor": "Use column or dataframe, with a dtype.",
    "PackedList PackedMap WithPresence rec": "Use PadSequence, or any function from a column to a tensor.",
}

explain_absent = partial(explain, _NAMES, otherwise=_USE_ARROW)
register_stand_ins("textprep.compat.torcharrow", {_MODULES: _USE_ARROW}, _NAMES)
