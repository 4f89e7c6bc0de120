"""The methods under a column's `str` and `list`. They follow Python's own, and a null row stays null."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from textprep.compat.torcharrow._absent import explain_absent
from textprep.compat.torcharrow.dtypes import List, boolean, int64, string
from textprep.errors import TextprepError
from textprep.steps import cleaning, lists


def _by_row(dtype: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method that calls a function on each row, with the method's arguments."""

    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        return self._column.map(lambda row: function(row, *arguments, **options), "ignore", dtype)

    return method


def _contains(text: str, pat: str, regex: bool = True) -> bool:
    return bool(re.search(pat, text)) if regex else pat in text


class _Methods:
    def __init__(self, column: Any) -> None:
        self._column = column

    def slice(self, start: int | None = None, stop: int | None = None) -> Any:
        if not start and stop is not None:
            with suppress(TextprepError):  # The fast step takes only tokens and ids, and no negative length.
                return type(self._column)(lists.truncate(self._column, stop))
        return self._column.map(lambda row: row[start:stop], "ignore", self._column.dtype)

    def __getitem__(self, key: Any) -> Any:
        raise TypeError("Use slice(start, stop) for a part of each row, or column.map(lambda row: row[0]).")

    length = _by_row(int64, len)
    __getattr__ = staticmethod(explain_absent("str or list", otherwise="Use column.map."))  # type: ignore[misc]


class ListMethods(_Methods):
    join = _by_row(string, lambda row, sep: sep.join(row))


class StringMethods(_Methods):
    def lower(self) -> Any:
        return type(self._column)(cleaning.lower(self._column))

    def replace(self, pat: str, repl: str, regex: bool = True) -> Any:
        return type(self._column)(cleaning.replace(self._column, re.compile(pat) if regex else pat, repl))

    upper = _by_row(string, str.upper)
    strip = _by_row(string, str.strip)
    split = _by_row(List(string), lambda text, pat=None, n=-1: text.split(pat, n or -1))
    startswith = _by_row(boolean, lambda text, pat: text.startswith(pat))
    endswith = _by_row(boolean, lambda text, pat: text.endswith(pat))
    contains = _by_row(boolean, _contains)
    findall = _by_row(List(string), lambda text, pat: [match[0] for match in re.finditer(pat, text)])
    count = _by_row(int64, lambda text, pat: len(re.findall(pat, text)))
    find = _by_row(int64, lambda text, sub: text.find(sub))


for _name in ["isalnum", "isalpha", "isdigit", "islower", "isnumeric", "isspace", "isupper"]:
    setattr(StringMethods, _name, _by_row(boolean, getattr(str, _name)))
