r"""Python's regular expressions, run by Arrow over a whole column.

Arrow's engine, RE2, reads \w, \d, \s and letter case differently from `re`. So a pattern is respelled
for it, with each class listing exactly those characters of the column that Python would match.
What RE2 cannot do in Python's way is left to `re`, row by row.
"""

import re
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.errors import TextprepError
from textprep.steps.ragged import Ragged
from textprep.steps.utf8 import Utf8

_ASCII = "".join(map(chr, range(0x80)))
_MARK = b"\xff"  # UTF-8 never holds this byte.
_SHARED_TEMPLATE = re.compile(r"(?:[^\\]|\\[1-9](?!\d))*")


class _NeedsPython(Exception):
    """RE2 lacks this construct, or may match it differently."""


def find_all(texts: pa.LargeStringArray, pattern: re.Pattern[str]) -> Ragged:
    """Each row's whole matches, apart from empty ones."""
    try:
        marked = Utf8.of(_replace_with_arrow(texts, pattern, _MARK + rb"\0" + _MARK))
    except _NeedsPython:
        rows = [
            None if text is None else [match[0] for match in pattern.finditer(text) if match[0]]
            for text in texts.to_pylist()
        ]
        return Ragged.of(pa.array(rows, pa.large_list(pa.large_string())), "tokenize")
    marks = np.flatnonzero(marked.data == ord(_MARK))
    return marked.tokens_at(marks[0::2] + 1, marks[1::2])


def substitute(texts: pa.LargeStringArray, pattern: re.Pattern[str], template: str) -> pa.LargeStringArray:
    """`pattern.sub(template, text)` for each row."""
    try:
        pattern.sub(template, "")
    except (re.error, IndexError) as error:
        raise TextprepError(f"{template!r} is not a replacement for {pattern.pattern!r}: {error}.") from error
    try:
        if not _SHARED_TEMPLATE.fullmatch(template):
            raise _NeedsPython
        return _replace_with_arrow(texts, pattern, template.encode())
    except _NeedsPython:
        rows = [None if text is None else pattern.sub(template, text) for text in texts.to_pylist()]
        return pa.array(rows, pa.large_string())


def _replace_with_arrow(texts: pa.LargeStringArray, pattern: re.Pattern[str], template: bytes) -> pa.Array:
    if not isinstance(pattern.pattern, str):
        raise TextprepError(f"The pattern {pattern.pattern!r} is for bytes. Compile it from a str.")
    tree = _parser.parse(pattern.pattern, pattern.flags)
    spelled = _spell(_never_empty(tree), _ASCII + Utf8.of(texts).beyond_ascii())
    try:
        return pc.replace_substring_regex(texts, spelled, template)
    except pa.ArrowInvalid as error:  # RE2 limits a pattern's size and its repeat counts.
        raise _NeedsPython from error


def _spell(tree: Any, alphabet: str) -> str:
    return "".join(_spell_node(node, tree.state, alphabet) for node in tree)


def _spell_node(node: tuple[Any, Any], state: Any, alphabet: str) -> str:
    match node[0].name, node[1]:
        case (("LITERAL" | "NOT_LITERAL" | "IN" | "ANY"), _):
            one_character = _compiler.compile(_parser.SubPattern(state, [node]))
            return _class_of([ord(match[0]) for match in one_character.finditer(alphabet)])
        case "BRANCH", (_, branches):
            return f"(?:{'|'.join(_spell(branch, alphabet) for branch in branches)})"
        case "SUBPATTERN", (group, 0, 0, body):  # The zeros: it sets and clears no flags.
            return f"({'' if group else '?:'}{_spell(body, alphabet)})"
        case (("MAX_REPEAT" | "MIN_REPEAT") as kind, (least, most, body)):
            counts = f"{least},{'' if most == _parser.MAXREPEAT else most}"
            return f"(?:{_spell(_never_empty(body), alphabet)}){{{counts}}}{'?' * (kind == 'MIN_REPEAT')}"
        case "AT", _parser.AT_BEGINNING:
            return "(?m:^)" if state.flags & re.MULTILINE else r"\A"
        case "AT", _parser.AT_BEGINNING_STRING:
            return r"\A"
        case "AT", _parser.AT_END_STRING:
            return r"\z"
        # RE2's word boundary knows only ASCII letters.
        case "AT", _parser.AT_BOUNDARY if not re.search(r"\w", alphabet[len(_ASCII) :]):
            return r"\b"
    raise _NeedsPython


def _never_empty(tree: Any) -> Any:
    """The two engines move on differently after an empty match."""
    if tree.getwidth()[0] == 0:
        raise _NeedsPython
    return tree


def _class_of(code_points: list[int]) -> str:
    """A class of these ascending code points, as ranges."""
    if not code_points:
        return r"[^\x00-\x{10ffff}]"
    points = np.array(code_points)
    breaks = np.diff(points) > 1
    ranges = zip(points[np.append(True, breaks)], points[np.append(breaks, True)], strict=True)
    return "[" + "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in ranges) + "]"
