"""SST-2 for the example: from the user's files, or from a verified download.

SST-2 is by Socher et al. (2013), in the form of GLUE (Wang et al. 2019), and none of it is bundled.
`sample.tsv` is a stand-in for trying the example offline: 400 model-written, model-labelled sentences
about imaginary films. A score on it says nothing about SST-2.
"""

import logging
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from textprep.base.download import cached_zip
from textprep.base.storage import StrPath
from textprep.errors import TextprepError
from textprep.sst2.files import LAYOUTS, as_split, read_splits, read_tsv

__all__ = ["LABELS", "Splits", "load_sst2"]

logger = logging.getLogger(__name__)

LABELS = ("negative", "positive")


@dataclass(frozen=True, kw_only=True)
class Splits:
    """SST-2's training and dev rows, as `load_sst2` returns them.

    Args:
        train: The training rows, with the columns `text` and `label`. A label is an index into `LABELS`.
        dev: The dev rows, with the same columns.
        name: The name under which to report results on these rows.
        is_sample: Whether these rows are the bundled model-written sample rather than SST-2.
    """

    train: pa.Table
    dev: pa.Table
    name: str
    is_sample: bool


def load_sst2(data_dir: StrPath | None = None, *, allow_sample: bool = False) -> Splits:
    """Load the SST-2 sentiment data from your own copy, or else download it.

    Args:
        data_dir: GLUE's `SST-2` folder, its `SST-2.zip`, or a folder with the Parquet files of the Hugging
            Face data set `stanfordnlp/sst2`. `None` downloads the data once and caches it.
        allow_sample: Whether to fall back to a small bundled sample of model-written sentences if the
            download fails. A score on that sample says nothing about SST-2.

    Returns:
        The training and dev rows.
    """
    try:
        source = cached_zip() if data_dir is None else Path(data_dir).expanduser()
    except TextprepError as error:
        advice = f"{error} To supply SST-2 yourself, pass --data-dir with {LAYOUTS}."
        if not allow_sample:
            raise TextprepError(
                f"{advice} To try the example on a small model-written sample instead, pass --allow-sample."
            ) from error
        logger.warning(
            "%s Using the bundled sample of model-written sentences instead: results are NOT on SST-2.",
            advice,
        )
        return _sample()
    train, dev = read_splits(source)
    return Splits(train=train, dev=dev, name="SST-2", is_sample=False)


def _sample() -> Splits:
    table = read_tsv((resources.files(__name__) / "sample.tsv").read_bytes())
    train, dev = (as_split(table.filter(pc.equal(table["split"], split))) for split in ("train", "dev"))
    return Splits(train=train, dev=dev, name="the bundled model-written sample (not SST-2)", is_sample=True)
