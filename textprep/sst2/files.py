"""The layouts that SST-2 is published in, read into one form."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from textprep.errors import TextprepError

LAYOUTS = (
    "GLUE's SST-2 folder (train.tsv and dev.tsv), its SST-2.zip, or a folder with the Parquet files "
    "of the Hugging Face data set stanfordnlp/sst2 (train-*.parquet and validation-*.parquet)"
)


def read_splits(source: Path) -> list[pa.Table]:
    """Read the train and dev tables from a folder or a zip file."""
    with _reading(source):
        if not source.exists():
            raise ValueError("there is no such file or folder")
        if source.is_dir():
            splits = _read_glue(source) or _read_parquet_shards(source) or _read_zip(source / "SST-2.zip")
        else:
            splits = _read_zip(source)
        if not splits:
            raise ValueError("it does not hold both the train and the dev split")
    return splits


def read_tsv(content: bytes) -> pa.Table:
    # GLUE quotes nothing, so a quotation mark is part of its sentence.
    return csv.read_csv(
        pa.BufferReader(content),
        parse_options=csv.ParseOptions(delimiter="\t", quote_char=False),
        convert_options=csv.ConvertOptions(column_types={"sentence": pa.string()}),
    )


def as_split(table: pa.Table) -> pa.Table:
    """Check a table of SST-2, and return it with the columns `text` and `label`.

    The space that ends GLUE's sentences is removed, since it would be a token.
    """
    if not {"sentence", "label"} <= set(table.column_names):
        raise ValueError(f"its columns are {table.column_names}, not sentence and label")
    if table.num_rows == 0 or table["sentence"].null_count:
        raise ValueError("it has no rows, or a row has no sentence")
    if unknown := [label for label in table["label"].unique().to_pylist() if label not in (0, 1)]:
        raise ValueError(f"it has the label {unknown[0]!r}, but SST-2's labels are 0 and 1")
    text = pc.utf8_rtrim(table["sentence"].cast(pa.string()), characters=" ")
    return pa.table({"text": text, "label": table["label"].cast(pa.int64())})


def _read_glue(root: Path | zipfile.Path) -> list[pa.Table]:
    for folder in (root, root / "SST-2"):
        files = [folder / "train.tsv", folder / "dev.tsv"]
        if all(file.is_file() for file in files):
            return [_read_split(file) for file in files]
    return []


def _read_parquet_shards(root: Path) -> list[pa.Table]:
    for folder in (root, root / "data"):
        shards = [sorted(folder.glob(f"{split}*.parquet")) for split in ("train", "validation")]
        if all(shards):
            return [pa.concat_tables(map(_read_split, files)) for files in shards]
    return []


def _read_zip(file: Path) -> list[pa.Table]:
    if not file.exists():
        return []
    with zipfile.ZipFile(file) as archive:
        return _read_glue(zipfile.Path(archive))


def _read_split(file: Path | zipfile.Path) -> pa.Table:
    with _reading(file):
        if file.name.endswith(".parquet"):
            return as_split(parquet.read_table(file, partitioning=None, page_checksum_verification=True))
        return as_split(read_tsv(file.read_bytes()))


@contextmanager
def _reading(path: Path | zipfile.Path) -> Iterator[None]:
    """Turn a failure into a message that names the innermost file."""
    try:
        yield
    except TextprepError:
        raise
    except (OSError, ValueError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        raise TextprepError(
            f"Cannot read SST-2 from {path}: {str(error).rstrip('.')}. Pass --data-dir with {LAYOUTS}."
        ) from error
