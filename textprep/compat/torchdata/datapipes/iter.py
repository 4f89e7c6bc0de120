"""torchdata.datapipes.iter: torch's own pipes, and the stages that text scripts used."""

from functools import partial
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import *  # noqa: F403

from textprep.compat._absent import by_name
from textprep.compat.torcharrow._frames import DataFrameMaker as DataFrameMaker  # It adds its own method.
from textprep.compat.torchdata import _batches, _files, _rows
from textprep.compat.torchdata._absent import NAMES, explain_absent

__getattr__ = explain_absent(__name__)

_STAGES: dict[str, Any] = {
    "bucketbatch": _batches.BucketBatcher,
    "flatmap": _rows.FlatMapper,
    "header": _rows.Header,
    "in_memory_cache": _rows.InMemoryCacheHolder,
    "load_from_tar": _files.TarArchiveLoader,
    "load_from_zip": _files.ZipArchiveLoader,
    "map_batches": _batches.BatchMapper,
    "max_token_bucketize": _batches.MaxTokenBucketizer,
    "parse_csv": _files.CSVParser,
    "parse_csv_as_dict": _files.CSVDictParser,
    "parse_json_files": _files.JsonParser,
    "random_split": _rows.RandomSplitter,
    "readlines": _files.LineReader,
    "rows2columnar": _batches.Rows2Columnar,
}
globals().update({stage.__name__: stage for stage in _STAGES.values()})
_ADVICE = by_name(NAMES)


def _find_method(pipe: IterDataPipe, name: str) -> Any:
    """Find a stage of this layer, or advice on an absent one, unless somebody has registered that name."""
    if name not in IterDataPipe.functions:
        if name in _STAGES:
            return partial(_STAGES[name], pipe)
        if fix := _ADVICE.get(name):
            raise AttributeError(f"textprep.compat.torchdata has no stage {name}. {fix}")
    return _find_registered(pipe, name)


# With functional_datapipe, torchdata 0.9 or a user's own stage would raise when it took one of these names.
_find_registered = IterDataPipe.__getattr__
IterDataPipe.__getattr__ = _find_method  # type: ignore[method-assign]
