"""Tells URLs from paths, and keeps the credentials in a URL out of what is shown or stored."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from textprep.errors import TextprepError

MASK = "***"

# One letter would be a Windows drive. pathlib leaves one slash of the two, and fsspec chains URLs with "::".
_SCHEME = re.compile(r"(?:^|(?<=::))[A-Za-z][A-Za-z0-9+]+://?")
_AS_WINDOWS_PATH = re.compile(r"[A-Za-z][A-Za-z0-9+]+:\\")  # There, pathlib turns the slashes around too.
# A password may hold any character, but the digits after a host's colon are a port.
_USER_AND_PASSWORD = re.compile(r"[^/?:]*:(?!\d+(?:/|$))[^?]*?@(?=[^@/]*(?:/|$))|[^/:]*:[^/]*@")
# Elsewhere a lone name before an @ is no token: it is Azure's container, or a repository on the hub.
_WEB_USER = re.compile(rf"{_USER_AND_PASSWORD.pattern}|[^/?]*@")
_WEB_QUERY = re.compile(r"[?#]")
_QUERY = re.compile(r"\?(?=[\w-]+=|\*\*\*$)")  # Outside the web, another question mark is a wildcard.


class UrlParts(NamedTuple):
    """A URL, cut into parts that join up to it again. `user` and `query` may hold credentials."""

    scheme: str  # With its "://".
    user: str  # With its "@".
    path: str  # With the host or the bucket.
    query: str  # With its "?".

    @property
    def is_web(self) -> bool:
        return _is_web(self.scheme)


def is_url(name: object) -> bool:
    return isinstance(name, str) and bool(re.match(r"[A-Za-z][A-Za-z0-9+]+://", name))


def split_url(url: str) -> UrlParts:
    """Cut a URL into its parts. Any other name is all path."""
    if _AS_WINDOWS_PATH.match(url):
        url = url.replace("\\", "/")
    schemes = list(_SCHEME.finditer(url))
    if not schemes:
        return UrlParts("", "", url, "")
    scheme, rest = url[: schemes[-1].end()], url[schemes[-1].end() :]
    user = (_WEB_USER if _is_web(scheme) else _USER_AND_PASSWORD).match(rest)
    start = user.end() if user else 0
    query = (_WEB_QUERY if _is_web(scheme) else _QUERY).search(rest, start)
    end = query.start() if query else len(rest)
    return UrlParts(scheme, rest[:start], rest[start:end], rest[end:])


def masked(name: str) -> str:
    """Replace a URL's user part and its query by a mask. Any other name stays as it is."""
    scheme, user, path, query = split_url(name)
    return "".join([scheme, user and f"{MASK}@", path, query and f"?{MASK}"])


def is_masked(name: str) -> bool:
    parts = split_url(name)
    return parts.user == f"{MASK}@" or parts.query == f"?{MASK}"


class MaskedUrl(str):
    """A URL that is masked wherever it is shown or stored. Only `whole` has its credentials."""

    whole: str


def with_mask(name: str) -> str:
    """Return a `MaskedUrl` for a URL that may hold credentials, and any other name as it is."""
    if masked(name) == name:
        return name
    url = MaskedUrl(masked(name))
    url.whole = name
    return url


class _UrlPath(os.PathLike[str]):
    def __init__(self, url: str) -> None:
        self._url = url

    def __fspath__(self) -> str:
        return self._url


def as_path_like(name: str) -> os.PathLike[str]:
    """Return a name as a path object. A `Path` would drop one of the two slashes in a URL."""
    return _UrlPath(name) if is_url(name) else Path(name)


def refuse_url(output: object) -> None:
    """Refuse a URL as an output, which would otherwise become a local folder with a name such as `s3:`."""
    if split_url(str(output)).scheme:
        raise TextprepError(
            f"Cannot write {masked(str(output)):.200}: textprep only reads from URLs. Give a local path, and "
            "upload the result."
        )


def _is_web(scheme: str) -> bool:
    return scheme.lower().rstrip(":/").endswith(("http", "https"))
