"""The record, in a prepared file's metadata, of how its `input_ids` were made."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.app.encoder import Encoder
from textprep.config.loading import S
from textprep.errors import TextprepError
from textprep.frames.columns import Columns
from textprep.frames.sources import Paths, expand_paths
from textprep.storage import check_version

FORMAT_VERSION = 1
_KEY = b"textprep.prepared"


@dataclass(frozen=True)
class Preparation:
    model: str
    tokenizer: str  # Its fingerprint.
    control_tokens: bool
    max_length: int
    keep: str
    text_column: str
    pair_column: str | None

    @classmethod
    def of(cls, encoder: Encoder, columns: Columns, model: str) -> Self:
        tokenizer = encoder.tokenizer
        return cls(
            model,
            tokenizer.fingerprint,
            tokenizer.control_tokens,
            encoder.max_length,
            encoder.keep,
            columns.text,
            columns.pair,
        )

    def metadata(self) -> dict[bytes, str]:
        return {_KEY: json.dumps({"version": FORMAT_VERSION, **asdict(self)})}

    def as_settings(self) -> dict[str, Any]:
        """What training takes over from the file, unless it is told otherwise."""
        return {name: value for name, value in asdict(self).items() if name not in ("model", "tokenizer")}

    def check(self, wanted: "Preparation", path: Path) -> None:
        differences = [
            f"{name} {value!r} (this run has {wanted.as_settings()[name]!r})"
            for name, value in self.as_settings().items()
            if value != wanted.as_settings()[name]
        ]
        if self.tokenizer != wanted.tokenizer and self.control_tokens == wanted.control_tokens:
            differences.append(f"the tokenizer of {self.model} (this run has that of {wanted.model})")
        if differences:
            raise TextprepError(
                f"{path} was prepared with {' and '.join(differences)}. "
                "Train with the same settings, or prepare it again."
            )


def preparations(paths: Paths) -> dict[Path, Preparation]:
    """Each file's record. Empty unless every file has one."""
    found = {}
    for path in expand_paths(paths):
        schema = _parquet_schema(path)
        if _KEY not in (schema.metadata or {}) or "input_ids" not in schema.names:
            return {}
        stored = json.loads(schema.metadata[_KEY])
        check_version(stored.pop("version", None), newest=FORMAT_VERSION, what=f"The prepared file {path}")
        found[path] = Preparation(**stored)
    return found


def with_prepared_defaults(settings: S, paths: Paths) -> S:
    """The settings that prepared files were made with, wherever the user gave none."""
    prepared = next(iter(preparations(paths).values()), None)
    defaults = prepared.as_settings() if prepared else {}
    return settings.model_copy(update={k: v for k, v in defaults.items() if getattr(settings, k) is None})


def _parquet_schema(path: Path) -> pa.Schema:
    try:
        return pq.read_schema(path) if path.is_file() else pa.schema([])
    except (pa.ArrowException, OSError):
        return pa.schema([])
