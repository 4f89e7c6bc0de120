"""The options and limits that every reader shares."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

from textprep.errors import TextprepError

LABELLED_LINES = ("fasttext", "label-first", "label-last")
Format = Literal[
    "csv",
    "tsv",
    "jsonl",
    "json",
    "parquet",
    "arrow",
    "xlsx",
    "lines",
    "single-quoted",
    "fasttext",
    "label-first",
    "label-last",
]
FORMATS: tuple[str, ...] = get_args(Format)

MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 16 << 20
# Where a reader stops looking for the end of a row, before it knows the cells.
MAX_ROW_CHARACTERS = 4 * MAX_CELL_BYTES
LINE_OVERHEAD = 64  # Added for each line of a row, which bounds the time as well.
FRAME_ROWS = 16384
FRAME_BYTES = 16 << 20
# A compressed file may expand to the larger of these. Real text expands about 4 times, and a workbook 20.
EXPANSION_BYTES = 256 << 20
EXPANSION_RATIO = 200


class ReadKeywords(TypedDict, total=False):
    """The options of `read_frames` that `FrameSource` passes on."""

    format: Format | None
    delimiter: str | None
    encoding: str | None
    header: bool | None
    quoted: bool | None
    skip_lines: int | None
    sheet: str | int | None
    origin: bool
    storage_options: Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user said about a file. None means detect."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoted: bool | None = None
    skip_lines: int | None = None
    sheet: str | int | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    finds_every_row: bool = True  # A resumed run of an earlier release turns this off, to meet the same rows.

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise TextprepError(f"--format must be one of {', '.join(FORMATS)}, not {self.format!r:.40}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise TextprepError(
                f"--delimiter must be 'tab' or one character other than a quote, not {self.delimiter!r:.40}."
            )
        if self.skip_lines is not None and self.skip_lines < 0:
            raise TextprepError(f"--skip-lines must be 0 or more, not {self.skip_lines}.")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding=self.encoding)
            except (LookupError, ValueError):
                raise TextprepError(
                    f"--encoding {self.encoding!r:.40} is not a text encoding. Try utf-8 or windows-1252."
                ) from None


def too_long(place: str, advice: str = "Shorten or split it.") -> TextprepError:
    return TextprepError(
        f"{place} is too long: the limit is {MAX_CELL_BYTES >> 20} MiB for a cell "
        f"and {MAX_ROW_CHARACTERS >> 20} MiB for a row. {advice}"
    )
