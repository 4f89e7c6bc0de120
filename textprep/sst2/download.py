"""GLUE's SST-2.zip in the user's cache: fetched once, and verified at every use."""

import hashlib
import logging
import os
import sys
import time
from itertools import islice
from pathlib import Path
from urllib.request import urlopen

from textprep.errors import TextprepError
from textprep.storage import atomic_path

logger = logging.getLogger(__name__)

URL = "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip"
MD5 = "9f81648d4199384278b86e315dac217c"
TIMEOUT_SECONDS = 10
RETRY_SECONDS = [1.0, 2.0]
# Far more than the real file, so that a wrong mirror cannot fill the memory.
MAX_BYTES = 64 * 2**20


def cached_zip() -> Path:
    """The path of a verified copy, downloaded if need be."""
    path = cache_folder() / "SST-2.zip"
    try:
        if path.exists():
            if _md5(path.read_bytes()) == MD5:
                return path
            logger.warning("Ignoring the cached %s, which is damaged.", path)
        content = _download()
        with atomic_path(path) as draft:
            draft.write_bytes(content)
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


def _download() -> bytes:
    for switch in ("TEXTPREP_OFFLINE", "HF_HUB_OFFLINE"):
        if os.environ.get(switch, "").lower() in ("1", "true", "yes", "on"):
            raise TextprepError(f"SST-2 is not in the cache, and {switch} switches its download off.")
    url = os.environ.get("TEXTPREP_SST2_URL") or URL
    logger.info("Downloading SST-2 from %s", url)
    content = _fetch(url, RETRY_SECONDS)
    if _md5(content) != MD5:
        raise TextprepError(
            f"The download of SST-2 from {url} is damaged or cut short: "
            f"its {len(content):,} bytes have MD5 {_md5(content)}, not {MD5}."
        )
    return content


def _fetch(url: str, waits: list[float]) -> bytes:
    """The hub library's client brings root certificates, which python.org's Python for macOS lacks."""
    from huggingface_hub import get_session

    try:
        if url.startswith("file:"):
            with urlopen(url) as file:
                return file.read(MAX_BYTES)
        with get_session().stream("GET", url, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            return b"".join(islice(response.iter_bytes(2**20), MAX_BYTES // 2**20))
    except Exception as error:  # The types that its HTTP client raises differ between releases.
        status = getattr(getattr(error, "response", None), "status_code", 500)
        if not waits or (status < 500 and status != 429):
            reason = str(error).partition("\n")[0].rstrip(".")
            raise TextprepError(f"Cannot download SST-2 from {url}: {reason}.") from error
    time.sleep(waits[0])
    return _fetch(url, waits[1:])


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
