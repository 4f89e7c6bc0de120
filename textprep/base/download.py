"""Downloads that are whole or absent, and GLUE's SST-2.zip in the user's cache."""

import hashlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from textprep.base.storage import atomic_path
from textprep.errors import TextprepError

logger = logging.getLogger(__name__)

URL = "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip"
MD5 = "9f81648d4199384278b86e315dac217c"
TIMEOUT_SECONDS = 10
RETRY_SECONDS = [1.0, 2.0]
# Far more than a data set's file, so that a wrong mirror cannot fill the disk.
MAX_BYTES = 256 * 2**20


def cached_zip() -> Path:
    """Return the path of the cached SST-2 archive, verified at every use and downloaded if need be."""
    path = cache_folder() / "SST-2.zip"
    try:
        if path.exists():
            if _md5(path) == MD5:
                return path
            logger.warning("Ignoring the cached %s, which is damaged.", path)
        download_sst2(path)
    except OSError as error:
        raise TextprepError(
            f"Cannot keep SST-2 in {path.parent} ({error.strerror}). Set TEXTPREP_CACHE to a writable folder."
        ) from error
    return path


def cache_folder() -> Path:
    if chosen := os.environ.get("TEXTPREP_CACHE"):
        return Path(chosen).expanduser()
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or default).expanduser() / "textprep"


def download_sst2(path: Path) -> None:
    download(os.environ.get("TEXTPREP_SST2_URL") or URL, path, md5=MD5)


def download(url: str, path: Path, *, md5: str | None = None, max_bytes: int = MAX_BYTES) -> None:
    """Write `path`, or leave it as it was. The disk's faults stay OSErrors, for the caller's advice."""
    for switch in ("TEXTPREP_OFFLINE", "HF_HUB_OFFLINE"):
        if os.environ.get(switch, "").lower() in ("1", "true", "yes", "on"):
            raise TextprepError(f"{path} is missing, and {switch} switches its download off.")
    logger.info("Downloading %s", url)
    with atomic_path(path) as draft:
        _fetch(url, draft, max_bytes, RETRY_SECONDS)
        if md5 and (found := _md5(draft)) != md5:
            raise TextprepError(
                f"The download from {url} is damaged or cut short: "
                f"its {draft.stat().st_size:,} bytes have MD5 {found}, not {md5}."
            )


def _fetch(url: str, path: Path, max_bytes: int, waits: list[float]) -> None:
    from tqdm import tqdm

    try:
        with (
            path.open("wb") as file,
            tqdm(desc=path.name, unit="B", unit_scale=True, disable=None, leave=False, delay=2) as bar,
        ):
            for chunk in _chunks(url):
                bar.update(file.write(chunk))
                if file.tell() > max_bytes:
                    raise TextprepError(f"The download from {url} is over the limit of {max_bytes:,} bytes.")
    except TextprepError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", 500)
        if not (waits and error.__cause__ and (status >= 500 or status == 429)):
            raise
        time.sleep(waits[0])
        _fetch(url, path, max_bytes, waits[1:])


def _chunks(url: str) -> Iterator[bytes]:
    """Yield the bytes at a URL, a piece at a time.

    This uses the hub library's client for its root certificates, which python.org's Python for macOS lacks.
    """
    from huggingface_hub import get_session

    try:
        if url.startswith("file:"):
            with urlopen(url) as file:
                yield from iter(partial(file.read, 2**20), b"")
        else:
            with get_session().stream("GET", url, timeout=TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                yield from response.iter_bytes(2**20)
    except Exception as error:  # The types that its HTTP client raises differ between releases.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise TextprepError(f"Cannot download {url}: {reason}.") from error


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).hexdigest()
