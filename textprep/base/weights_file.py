"""The checksum in the header of a safetensors file.

It lies in the file itself, so it is gone when another tool saves further-trained weights in that file's
place. That tells such weights from damaged ones.
"""

import json
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from textprep.base.storage import atomic_path
from textprep.errors import TextprepError

CHECKSUM = "textprep_crc32"
_METADATA = "__metadata__"
_LARGEST_HEADER = 10**8  # The format's own limit.


def add_checksum(path: Path, notes: Mapping[str, str]) -> str:
    """Write the checksum and the notes into the file's metadata, and return the checksum."""
    with atomic_path(path) as draft, path.open("rb") as source, draft.open("wb") as target:
        header = _read_header(source)
        start = source.tell()
        metadata = header.pop(_METADATA, None) or {}
        # A copy keeps the checksum of its source, so that damage is never approved.
        checksum = metadata.get(CHECKSUM) or _checksum(header, source)
        header[_METADATA] = {**metadata, **notes, CHECKSUM: checksum}
        text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)  # The tensors must stay aligned.
        target.write(len(text).to_bytes(8, "little") + text)
        source.seek(start)
        shutil.copyfileobj(source, target)
    return checksum


def check_weights(path: Path) -> None:
    """Raise an error if the file has a checksum, and its tensors do not match it."""
    with path.open("rb") as file:
        header = _read_header(file)
        stated = (header.pop(_METADATA, None) or {}).get(CHECKSUM)
        if stated and stated != _checksum(header, file):
            raise TextprepError(
                f"{path} is damaged: it does not match its checksum. Copy or download the model again."
            )


def read_metadata(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        return _read_header(file).get(_METADATA) or {}


def _read_header(file: BinaryIO) -> dict[str, Any]:
    """Read the header, and leave the file at its first tensor."""
    size = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(min(size, _LARGEST_HEADER)))
    except ValueError:
        header = None
    if not isinstance(header, dict):
        raise TextprepError(
            f"{file.name} is damaged: its header cannot be read. Copy or download the model again."
        )
    return header


def _checksum(tensors: Mapping[str, Any], file: BinaryIO) -> str:
    """Return the CRC-32 of the tensors' descriptions and of the rest of the file."""
    value = zlib.crc32(json.dumps(tensors, sort_keys=True).encode())
    while chunk := file.read(2**22):
        value = zlib.crc32(chunk, value)
    return str(value)
