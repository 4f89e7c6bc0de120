"""The record, in a prepared file's metadata, of how its `input_ids` were made and from which texts."""

import hashlib
import json
import logging
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep.base.storage import as_record
from textprep.config.topics import KeptPart
from textprep.config.values import TextSteps
from textprep.data.opening import files_among
from textprep.data.preprocessor import Preprocessor
from textprep.errors import TextprepError
from textprep.frames.archives import Member
from textprep.frames.columns.choosing import Columns
from textprep.frames.columns.fields import text_at
from textprep.frames.locations import AnyPath
from textprep.frames.opener import SourceOpener
from textprep.frames.reading import read_frames
from textprep.frames.remote import Url
from textprep.frames.sources import Paths
from textprep.version import WRITTEN_BY

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
_RECORD, _RECORD_CHECKSUM, _TEXTS_DIGEST = b"textprep.prepared", b"textprep.checksum", b"textprep.texts"

_SETTINGS = ("control_tokens", "max_length", "keep", "text_column", "pair_column", "text_steps")


@dataclass(frozen=True)
class Preparation:
    model: str
    tokenizer: str  # Its fingerprint.
    control_tokens: bool
    max_length: int
    keep: KeptPart
    text_column: str
    pair_column: str | None
    text_steps: TextSteps = field(default_factory=list)
    reads_whole_texts: bool = False
    prefix: str = ""
    lowers_case: bool = False

    @classmethod
    def of(cls, preprocessor: Preprocessor, columns: Columns, model: str) -> Self:
        tokenizer, steps = preprocessor.tokenizer, preprocessor.text_steps
        ids = tokenizer.fingerprint, tokenizer.control_tokens, preprocessor.max_length, preprocessor.keep
        reading = preprocessor.reads_whole_texts, preprocessor.prefix, preprocessor.lowers_case
        return cls(model, *ids, columns.text, columns.pair, [dict(step) for step in steps], *reading)

    def metadata(self, texts: "TextDigest") -> dict[bytes, bytes]:
        record = json.dumps({"version": FORMAT_VERSION, **asdict(self), **WRITTEN_BY}).encode()
        return {_RECORD: record, _RECORD_CHECKSUM: b"%d" % zlib.crc32(record), _TEXTS_DIGEST: texts.value()}

    def as_settings(self) -> dict[str, Any]:
        """Return the settings that training takes over from the file, unless it is told otherwise."""
        return {name: getattr(self, name) for name in _SETTINGS}


class TextDigest:
    """SHA-256 of a column of texts, or of a pair, however the rows are cut into frames."""

    def __init__(self) -> None:
        self._parts = [(hashlib.sha256(), hashlib.sha256()) for _ in range(2)]

    def add(self, columns: Iterable[pa.Array]) -> None:
        for (lengths, content), column in zip(self._parts, columns, strict=False):
            texts = column.cast(pa.large_string()).fill_null("")
            if len(texts):
                _, offsets, data = texts.buffers()
                ends = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
                lengths.update(np.diff(ends).data)
                content.update(data[ends[0] : ends[-1]])

    def value(self) -> bytes:
        return hashlib.sha256(b"".join(h.digest() for pair in self._parts for h in pair)).hexdigest().encode()


@dataclass(frozen=True)
class PreparedFiles:
    """Each file's record, and the digest of its texts. It is empty unless every file was prepared."""

    records: dict[AnyPath, tuple[Preparation, bytes | None]] = field(default_factory=dict)

    @classmethod
    def among(cls, paths: Any) -> Self:
        return cls(_preparations(paths))

    def defaults(self) -> dict[str, Any]:
        """Return the settings that the files were prepared with."""
        return next((preparation.as_settings() for preparation, _ in self.records.values()), {})

    def has_intact_ids(self) -> bool:
        """Tell whether the files' ids still belong to their texts."""
        for path, (preparation, stored_digest) in self.records.items():
            if stored_digest is None:  # Version 1 cannot be verified.
                return False
            digest = TextDigest()
            columns = [preparation.text_column, preparation.pair_column]
            for frame in read_frames(path):
                digest.add(text_at(frame, name) for name in columns if name is not None)
            if digest.value() != stored_digest:
                logger.info(
                    "The texts of %s have changed since it was prepared, so they are tokenized again.", path
                )
                return False
        return bool(self.records)

    def fits(self, wanted: Preparation, *, any_tokenizer: bool, any_settings: bool = False) -> bool:
        """Tell whether the ids are those that a run would make. Other settings than the files' are refused.

        With `any_tokenizer`, another tokenizer is no fault, since the user did not choose the model. With
        `any_settings`, other settings are none either, since the run may take them from a trained model.
        """
        for path, (ours, _) in self.records.items():
            differences = [
                f"{name} {value!r} (this run has {wanted.as_settings()[name]!r})"
                for name, value in ours.as_settings().items()
                if value != wanted.as_settings()[name] and not any_settings
            ]
            if ours.tokenizer != wanted.tokenizer and ours.control_tokens == wanted.control_tokens:
                if any_tokenizer:
                    logger.info("%s was prepared for %s, so its texts are tokenized again.", path, ours.model)
                    return False
                differences.append(f"the tokenizer of {ours.model} (this run has that of {wanted.model})")
            if differences:
                raise TextprepError(
                    f"{path} was prepared with {' and '.join(differences)}. Train with the same settings, "
                    "or prepare the file again."
                )
            if replace(ours, model=wanted.model) != wanted:
                logger.info(
                    "The model reads text in its own way, so the texts of %s are tokenized again.", path
                )
                return False
        return True


def _parquet_schema(path: AnyPath) -> pa.Schema:
    """Return a Parquet file's schema, and an empty one for any other input."""
    with suppress(pa.ArrowException, OSError, UnicodeError):  # Another format, or the reader will say.
        if isinstance(path, Path) and path.is_file():
            return pq.read_schema(path)
        if isinstance(path, Url | Member) and path.suffix == ".parquet":
            with SourceOpener() as opener, opener.open(path) as source, source.open() as stream:
                return pq.read_schema(stream)
    return pa.schema([])


def _preparations(paths: Paths) -> dict[AnyPath, tuple[Preparation, bytes | None]]:
    found = {}
    for path in files_among(paths):
        schema = _parquet_schema(path)
        metadata = schema.metadata or {}
        if not ({_RECORD, _RECORD_CHECKSUM} & metadata.keys() and "input_ids" in schema.names):
            return {}
        record, stored = metadata.get(_RECORD, b""), None
        if metadata.get(_RECORD_CHECKSUM) in (None, b"%d" % zlib.crc32(record)):
            with suppress(ValueError):
                stored = json.loads(record)
        preparation = as_record(Preparation, stored, what=f"The prepared file {path}", newest=FORMAT_VERSION)
        found[path] = preparation, metadata.get(_TEXTS_DIGEST)
    return found
