"""Calls fsspec's drivers, tries again after a failure that may pass, and words their errors."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from textprep.base.urls import MASK, UrlParts, masked
from textprep.errors import TextprepError, import_extra

T = TypeVar("T")

RETRY_SECONDS = [0.5, 2.0]
TIMEOUT_SECONDS = 60  # Of silence. A whole download may take any time.

_MODULE_AND_EXTRA = {
    "http": ("aiohttp", "http"),
    "https": ("aiohttp", "http"),
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
}
_SHORTEST_SECRET = 4  # Masking a shorter value would only garble the words of a message.
# fsspec drops its file systems in a forked worker. Collecting them there would take their sockets out of the
# event queue that the worker shares with its parent, whose next request would then never be answered.
_IN_USE: set[Any] = set()


class MissingError(TextprepError):
    """The error for a URL at which there is nothing."""


def call_driver(url: UrlParts, options: Mapping[str, Any], action: Callable[[Any, str], T]) -> T:
    """Return `action(file_system, path)`. A failure becomes an error that holds no credentials."""
    for wait in [*RETRY_SECONDS, None]:
        try:
            file_system, path = _connect(url, options)
            _IN_USE.add(file_system)
            return action(file_system, path)
        except TextprepError:
            raise
        except Exception as error:  # Each driver has error classes of its own.
            # The driver for HTTP calls every failure a missing file.
            failure = (url.is_web and isinstance(error, FileNotFoundError) and error.__cause__) or error
        if wait is None or not _may_pass(failure):
            break
        time.sleep(wait)
    # This is raised outside the handler, or the driver's error would show its credentials in the traceback.
    raise _explained(failure, url, options)


def _connect(url: UrlParts, options: Mapping[str, Any]) -> tuple[Any, str]:
    """Return the file system and the path in it. fsspec keeps one file system for each process."""
    import fsspec  # Slow to import.

    protocol, address = url.scheme.removesuffix("://"), "".join(url)
    if protocol in _MODULE_AND_EXTRA:
        module, extra = _MODULE_AND_EXTRA[protocol]
        import_extra(module, extra=extra, purpose=f"Reading from {url.scheme}")
    if url.is_web:
        # The client would otherwise quote the URL in its own way, which breaks a signature.
        options = {"encoded": True, "get_client": _web_client, **options}
        return fsspec.filesystem(protocol, **options), quote(address, safe="%/:?#[]@!$&'()*+,;=")
    return fsspec.url_to_fs(address, **options)


async def _web_client(headers: Mapping[str, str] | None = None, **given: Any) -> Any:
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
    # Ranges count the stored bytes, and only textprep's own unpacking knows the limit on expansion.
    defaults: dict[str, Any] = {"timeout": timeout, "trust_env": True, "auto_decompress": False}
    return aiohttp.ClientSession(
        headers={"Accept-Encoding": "identity", **(headers or {})}, **defaults | given
    )


def _status(failure: BaseException) -> int | None:
    """Return the HTTP status of a failure, as aiohttp or the hub's client gives it."""
    status = getattr(getattr(failure, "response", None), "status_code", getattr(failure, "status", None))
    return status if isinstance(status, int) else None


def _may_pass(failure: BaseException) -> bool:
    if status := _status(failure):
        return status >= 500 or status in (408, 429)
    return not isinstance(failure, FileNotFoundError | PermissionError | ImportError | TypeError | ValueError)


def _explained(failure: BaseException, url: UrlParts, options: Mapping[str, Any]) -> TextprepError:
    name, status = url.scheme + url.path, _status(failure)
    if isinstance(failure, FileNotFoundError) or status == 404:
        return MissingError(f"There is no file {name:.200}. Check the name, and that you may read it.")
    reason = f"HTTP status {status}" if status else str(failure) or type(failure).__name__
    reason = _without_secrets(reason, url, options)
    is_denied = isinstance(failure, PermissionError) or status in (401, 403)
    advice = " Check your credentials." if is_denied else ""
    return TextprepError(f"Cannot read {name:.200}: {' '.join(reason.split()).rstrip('.'):.300}.{advice}")


def _without_secrets(text: str, url: UrlParts, options: Mapping[str, Any]) -> str:
    from fsspec.config import conf

    # A driver may quote a URL of its own, such as the signed one that it was redirected to.
    text = re.sub(r"\w+://\S+", lambda found: masked(found[0]), text)
    # It may also cut a password at a slash, and take the pieces for a bucket and a path.
    secrets = {*re.split("[:/@]", url.user), *re.findall("=([^&]*)", url.query), *_strings([options, conf])}
    spellings = {spelling for secret in secrets for spelling in (secret, quote(secret), unquote(secret))}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, *value.split())  # As in "Bearer TOKEN".
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
