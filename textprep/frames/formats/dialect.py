"""Works out how a delimited file is written: its separator and its quoting."""

import csv
import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from textprep.errors import TextprepError
from textprep.frames.columns.names import mostly_numbers
from textprep.frames.formats.decoding import BLOCK_SIZE, TextFile
from textprep.frames.formats.header import SAMPLE_ROWS, RowKind, Sample, is_blank, locate_header, usual_width
from textprep.frames.formats.quoting import uses_quoting
from textprep.frames.options import MAX_COLUMNS, MAX_ROW_CHARACTERS, ReadOptions

# Of two that fit equally well the earlier wins, because texts and decimals hold commas most often.
DELIMITERS = "\t;|,"
# A one-column file has no separator, so that its commas stay in the text. No text holds a surrogate.
NO_DELIMITER = "\ud800"
SAMPLE_LINES = 1000
BARE_COMMA = re.compile(r"(?<!\d),(?! )|,(?![\d ])")
LONG_PLAIN_RUN = re.compile(r"([\w ]{300})[\w ]+")


def _load_csv_parser() -> Any:
    """Load a second instance of the module behind `csv`, whose field size limit all its users share."""
    spec: Any = importlib.util.find_spec("_csv")
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2 * MAX_ROW_CHARACTERS)
    return parser


CSV_PARSER = _load_csv_parser()


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    padded: bool = False  # A space follows every separator.
    skip_lines: int = 0
    quote: str = '"'

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return CSV_PARSER.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=quoting,
            skipinitialspace=self.padded,
            strict=strict,
        )

    def sample(self, lines: list[str]) -> Sample:
        """Return the first non-blank rows, with their line numbers, cut just past the column limit."""
        reader, sample, lines_read = self.reader(lines, strict=False), [], 0
        for row in reader:
            if not is_blank(row):
                sample.append((self.skip_lines + lines_read + 1, row[: MAX_COLUMNS + 1]))
            if len(sample) == SAMPLE_ROWS:
                break
            lines_read = reader.line_num
        return sample


@dataclass(frozen=True)
class Fit:
    """How well one dialect explains the first lines."""

    dialect: Dialect
    titles: int
    rows: list[list[str]]  # Those after the titles.
    kind: RowKind

    @property
    def width(self) -> int:
        return len(self.rows[0])

    @property
    def regular_share(self) -> float:
        width = usual_width(self.rows)
        return sum(len(row) == width > 1 for row in self.rows) / len(self.rows)

    @property
    def score(self) -> tuple[bool, bool, float]:
        splits = self.width > 1
        return splits and self.kind == RowKind.KNOWN_HEADER, splits, self.regular_share


def read_first_lines(file: TextFile, skip_lines: int) -> list[str]:
    """Read enough lines to detect the dialect from, and fewer where they are long."""
    lines: list[str] = []
    size = 0
    with file.open(skip_lines=skip_lines) as stream:
        while len(lines) < SAMPLE_LINES or size < BLOCK_SIZE // 16:
            line = stream.read_line()
            # The sample is parsed once for each dialect, so it stays small even where cells are huge.
            if not line or (lines and max(size, len(line)) > BLOCK_SIZE):
                break
            size += len(line)
            lines.append(LONG_PLAIN_RUN.sub(r"\1", line) if len(line) > BLOCK_SIZE else line)
    return lines


def looks_like_table(file: TextFile, options: ReadOptions) -> bool:
    """Tell a table from plain lines, where the file's name does not."""
    lines = read_first_lines(file, options.skip_lines or 0)
    if lines and _declared_delimiter(lines[0]):
        return True
    for fit in _fits(lines, DELIMITERS, options.quoted):
        if fit.kind == RowKind.KNOWN_HEADER:
            starts_file = not fit.titles and (fit.width > 1 or file.source.suffix != ".txt")
            if starts_file or fit.regular_share > 0.5:
                return True
        # In prose, a space follows a comma or a semicolon.
        is_data = fit.dialect.delimiter == "\t" or (_has_labels(fit) and not _is_padded(fit))
        if is_data and fit.regular_share > 0.9 and len(fit.rows) > 1:
            return True
    return False


def detect_dialect(file: TextFile, options: ReadOptions, *, usual_delimiter: str) -> Dialect:
    skip_lines, delimiter = options.skip_lines or 0, options.delimiter
    lines = read_first_lines(file, skip_lines)
    if lines and (declared := _declared_delimiter(lines[0])):
        skip_lines, lines, delimiter = skip_lines + 1, lines[1:], delimiter or declared
    quoted, quote = (True, "'") if options.format == "single-quoted" else (options.quoted, '"')
    fits = _fits(lines, delimiter or DELIMITERS, quoted, quote)
    if not fits:
        raise TextprepError(f"{file.name} is empty" + (" after --skip-lines." if options.skip_lines else "."))
    fit = fits[0] if delimiter else _choose(fits, usual_delimiter, file.name, options)
    dialect = replace(fit.dialect, skip_lines=skip_lines, padded=_is_padded(fit))
    if quoted is None:
        tabs = dialect.delimiter == "\t" or (fit.width == 1 and usual_delimiter == "\t")
        quoted = not tabs or uses_quoting(file, skip_lines=skip_lines, width=fit.width)
    return replace(dialect, quoted=quoted)


def _declared_delimiter(line: str) -> str | None:
    match = re.fullmatch(r'"?sep=([^"\r\n])"?[\s,;]*', line, re.IGNORECASE)
    return match[1] if match else None


def _fits(lines: list[str], delimiters: str, quoted: bool | None, quote: str = '"') -> list[Fit]:
    """Return the best reading of the lines with each separator."""
    fits = []
    for delimiter in delimiters:
        quotings = [quoted] if quoted is not None else [True, False] if delimiter == "\t" else [True]
        readings = []
        for dialect in (Dialect(delimiter, quoting, quote=quote) for quoting in quotings):
            if rows := [row for _, row in dialect.sample(lines)]:
                titles, kind = locate_header(rows)
                readings.append(Fit(dialect, titles, rows[titles:], kind))
        if readings:
            fits.append(max(readings, key=lambda fit: fit.score))
    return fits


def _choose(fits: list[Fit], usual_delimiter: str, name: str, options: ReadOptions) -> Fit:
    usual = next((fit for fit in fits if fit.dialect.delimiter == usual_delimiter), fits[0])
    plausible = [fit for fit in fits if fit.score[0] or fit.regular_share > 0.8]
    if usual_delimiter == "\t":  # A TSV's texts are full of commas, so it takes more to overrule its name.
        plausible = [
            fit for fit in plausible if fit.width > 1 and (fit.kind >= RowKind.HEADER or _has_labels(fit))
        ]
    best = max((fit for fit in fits if fit is usual or fit in plausible), key=lambda fit: fit.score)
    if best.width > 1 and best is not usual and best.score == usual.score and options.finds_every_row:
        best = _settle_tie(best, usual, name)
    # Where most rows split and the first does not, reading goes on to report the mismatch.
    most_rows_split = best.regular_share > (0.9 if best.kind == RowKind.KNOWN_HEADER else 0.6)
    if best.width > 1 or most_rows_split or usual_delimiter == "\t":
        return best
    return replace(best, dialect=replace(best.dialect, delimiter=NO_DELIMITER, quoted=True))


def _settle_tie(other: Fit, comma: Fit, name: str) -> Fit:
    """Choose between the comma and another separator that splits the rows just as regularly."""
    cells = (cell for row in other.rows for cell in row)
    # No text holds a tab in every row. Commas that are decimal, or that a space follows, are a cell's own.
    if other.dialect.delimiter == "\t" or not any(map(BARE_COMMA.search, cells)):
        return other
    if _has_labels(other) != _has_labels(comma):
        return other if _has_labels(other) else comma
    raise TextprepError(
        f"{name} has both {other.dialect.delimiter!r} and ',' between its cells. Pass --delimiter with the "
        "one that separates the columns."
    )


def _has_labels(fit: Fit) -> bool:
    """Tell whether some column holds numbers or repeats itself, which pieces of prose do not."""
    columns = zip(*(row for row in fit.rows[1:] if len(row) == fit.width), strict=True)
    return any(mostly_numbers(cells) or len(set(cells)) <= len(cells) / 2 for cells in columns)


def _is_padded(fit: Fit) -> bool:
    """Tell whether the first row, and most of the others, have a space after the separator."""
    if fit.width == 1 or fit.dialect.delimiter == "\t":
        return False
    spaced = [row[1].startswith(" ") for row in fit.rows if len(row) > 1 and row[1]]
    share = 0.5 if fit.kind >= RowKind.MAYBE_HEADER else 0.9
    return fit.rows[0][1].startswith(" ") and sum(spaced) > share * len(spaced)
