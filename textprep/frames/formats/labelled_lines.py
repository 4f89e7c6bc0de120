"""Reads lines that hold a text and its labels, with no quoting: fastText's, and a label first or last."""

import re
from collections.abc import Iterator
from itertools import product

import pyarrow as pa

from textprep.errors import for_shell
from textprep.frames.columns.names import TEXT_NAMES, name_key
from textprep.frames.formats.decoding import TextFile
from textprep.frames.formats.delimited import read_lines
from textprep.frames.options import ReadOptions
from textprep.frames.origin import FILE_COLUMN, layout, without_origin

MARK = re.compile(r"(?:^|\s)__label__(\S+)")
COMMENT = re.compile(r"(?:^|\s)__comment__\S*")  # doccano adds these.
# Marks that a tab or a comma follows are the cells of a table.
MARKED_LINE = re.compile(r"\s*\"?__label__[^\s,;|\"]+ |(?!.*\t).* __label__[^\s,;|]+\s*$")


def is_fasttext(start: str) -> bool:
    lines = [line for line in re.split("[\r\n]", start) if line.strip()] if "__label__" in start else []
    return 2 * sum(bool(MARKED_LINE.match(line)) for line in lines) > len(lines)


def read_labelled_lines(file: TextFile, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    for frame in read_lines(file, options):
        lines = frame["text"].to_pylist()
        if options.format in ("label-first", "label-last"):
            rows = [
                _split(line, options.delimiter, is_first=options.format == "label-first") for line in lines
            ]
            labels = pa.array([label for _, label in rows], pa.string())
        else:
            lines = list(map(_unquoted, lines))
            rows = [(COMMENT.sub("", MARK.sub("", line)), "") for line in lines]
            labels = pa.array([MARK.findall(line) or None for line in lines], pa.list_(pa.string()))
        texts = pa.array([text.strip() for text, _ in rows], pa.string())
        yield frame.set_column(0, "text", texts).add_column(1, "label", labels)


def _has_text_header(frame: pa.RecordBatch) -> bool:
    """Tell whether the file's own header gives its first column a name such as `text`.

    Such a column holds no labels, however its lines begin.
    """
    return bool(layout(frame.schema).get("header")) and name_key(frame.schema.names[0]) in TEXT_NAMES


def format_advice(frame: pa.RecordBatch) -> str | None:
    """Say how to get labels for a single column of texts, or return None if there is no advice."""
    table = without_origin(frame)
    if table.num_columns != 1 or table.schema.types[0] != pa.string() or _has_text_header(frame):
        return None
    in_lines = _labelled_line_advice(table[0][:1000].to_pylist())
    is_plain = layout(frame.schema).get("format") == "lines"
    if is_plain and (not in_lines or len(frame[FILE_COLUMN].unique()) > 1):
        return (
            "Found no label column. If the labels are the names of files, or are in a file of their own, "
            "textprep cannot read that layout. Convert it to one CSV file with the columns text and label. "
            f"{in_lines or ''}"
        ).rstrip()
    return in_lines and f"Found no label column. {in_lines}"


def _labelled_line_advice(texts: list[str | None]) -> str | None:
    """Suggest a --format for lines that end or start with one of a few words."""
    lines = [line for line in texts if line and line.strip()]
    # A space comes before a colon, which TREC's labels hold.
    for mark, end in product([*"@\t|;,#~^", None, ":"], ["first", "last"]):
        labels = [_split(line, mark, is_first=end == "first")[1] for line in lines]
        is_word = all(label and len(label.split()) <= 3 for label in labels)
        if is_word and 1 < len(set(labels)) <= max(len(lines) / 5, 3) < len(lines):
            flag = f" --delimiter {'tab' if mark == chr(9) else for_shell(mark)}" if mark else ""
            return (
                f"If the {end} part of each line is its label (such as "
                f"{labels[0]!r:.40}), pass --format label-{end}{flag}"
            )
    return None


def _unquoted(line: str) -> str:
    """Remove the CSV quotes around a line that starts with `__label__` or `__comment__`.

    A tool that writes its lines as a CSV of one column puts quotes around those with a comma.
    """
    is_quoted = line.startswith(('"__label__', '"__comment__')) and line.endswith('"')
    return line[1:-1].replace('""', '"') if is_quoted else line


def _split(line: str, mark: str | None, *, is_first: bool) -> tuple[str, str]:
    """Split a line into its text and its label at `mark`, or at white space if there is no mark."""
    parts = line.split(mark, 1)[::-1] if is_first else line.rsplit(mark, 1)
    return (parts[0], parts[1].strip()) if len(parts) == 2 else (line, "")
