"""GLUE's SST-2.zip in the user's cache: fetched once, and verified at every use."""

import hashlib
import logging
import os
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from textprep.errors import TextprepError
from textprep.storage import atomic_path

logger = logging.getLogger(__name__)

URL = "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip"
MD5 = "9f81648d4199384278b86e315dac217c"
TIMEOUT_SECONDS = 10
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
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content: bytes = response.read(MAX_BYTES)
    except (OSError, ValueError, HTTPException) as error:
        raise TextprepError(
            f"Cannot download SST-2 from {url}: {getattr(error, 'reason', error)}."
        ) from error
    if _md5(content) != MD5:
        raise TextprepError(
            f"The download of SST-2 from {url} is damaged or cut short: "
            f"its {len(content):,} bytes have MD5 {_md5(content)}, not {MD5}."
        )
    return content


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
