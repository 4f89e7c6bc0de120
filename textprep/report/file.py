"""A report outside a run's folder. Its last line is a checksum, which shows that it is as we wrote it."""

import zlib
from pathlib import Path

from textprep.base.storage import StrPath, atomic_path
from textprep.base.urls import refuse_url
from textprep.errors import TextprepError
from textprep.frames.writing import check_writable

_MOST_BYTES = 2**27


def check_report_path(name: StrPath, *, overwrite: bool) -> None:
    """Refuse an unusable path, and without `overwrite` any file there but an unchanged report."""
    refuse_url(name)
    path = Path(name).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise TextprepError(f"The report is a web page, so end its name with .html. Got {path}.")
    check_writable(path)
    if not overwrite and path.exists() and path.stat().st_size:
        content = path.read_bytes() if path.stat().st_size < _MOST_BYTES else b""
        if content != _with_checksum(content[: -len(_with_checksum(b""))]):
            raise TextprepError(
                f"{path} exists already, and is not an unchanged report from evaluate, so it will not be "
                "replaced. Choose another --report, or pass --overwrite to replace it."
            )


def write_report_file(name: StrPath, page: str, *, overwrite: bool) -> None:
    try:
        with atomic_path(name) as draft:
            draft.write_bytes(_with_checksum(page.encode()))
            check_report_path(name, overwrite=overwrite)
    except OSError as error:
        raise TextprepError(f"Cannot write {name}: {error.strerror or error}.") from error


def _with_checksum(page: bytes) -> bytes:
    return page + b"\n<!-- textprep %08x -->\n" % zlib.crc32(page)
