"""Works out how a delimited file is written: its separator and its quoting."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from textprep.errors import TextprepError
from textprep.frames.decoding import TextFile, TextStream, count_line_ends, split_lines
from textprep.frames.header import SAMPLE_ROWS, Verdict, is_blank, locate_header, usual_width
from textprep.frames.names import mostly_numbers
from textprep.frames.options import MAX_CELL_BYTES, MAX_ROW_CHARACTERS, ReadOptions

logger = logging.getLogger(__name__)

# Of two that fit equally well the earlier wins, because texts and decimals hold commas most often.
DELIMITERS = "\t;|,"
# A one-column file has no separator, so that its commas stay in the text. This is a Unicode noncharacter.
NO_DELIMITER = "\ufdd0"
QUOTED_CELL = r'"(?:[^"]++|"")*+"'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    padded: bool = False  # A space follows every separator.
    skip_lines: int = 0

    def parse(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[tuple[int, int, list[str]]]:
        """Each row, after the counts of lines read before it and with it."""
        # The csv module has this one limit for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_CHARACTERS))
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )
        before = 0
        for row in reader:
            yield before, reader.line_num, row
            before = reader.line_num

    def sample(self, lines: list[str]) -> list[tuple[int, int, list[str]]]:
        """The first rows that are not blank."""
        rows = (row for row in self.parse(lines, strict=False) if not is_blank(row[2]))
        return list(islice(rows, SAMPLE_ROWS))


@dataclass(frozen=True)
class Fit:
    """How well one dialect explains the first lines."""

    dialect: Dialect
    rows: list[list[str]]  # From the header on.
    verdict: Verdict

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
        return splits and self.verdict == Verdict.KNOWN_HEADER, splits, self.regular_share


def read_first_lines(file: TextFile, skip_lines: int) -> list[str]:
    with file.open(skip_lines=skip_lines) as stream:
        text = stream.read_block()
        while len(text) < MAX_CELL_BYTES and count_line_ends(text) < 20 and (more := stream.read_block()):
            text += more
    return split_lines(text)


def looks_like_table(file: TextFile, options: ReadOptions) -> bool:
    """Tell a table from plain lines, where the file's name does not."""
    lines = read_first_lines(file, options.skip_lines or 0)
    if lines and _declared_delimiter(lines[0]):
        return True
    for fit in _fits(lines, DELIMITERS, options.quoted):
        if fit.verdict == Verdict.KNOWN_HEADER and fit.regular_share > 0.5:
            return True
        if fit.verdict == Verdict.KNOWN_HEADER and file.source.suffix != ".txt":
            return True
        if fit.regular_share > 0.9 and len(fit.rows) > 1:
            columns = list(zip(*(row for row in fit.rows[1:] if len(row) == fit.width), strict=True))
            has_labels = any(mostly_numbers(cells) or len(set(cells)) <= len(cells) / 2 for cells in columns)
            # In prose, a space follows a comma or a semicolon.
            if fit.dialect.delimiter == "\t" or (has_labels and not _is_padded(fit)):
                return True
    return False


def detect_dialect(file: TextFile, options: ReadOptions, *, usual_delimiter: str) -> Dialect:
    skip_lines, delimiter = options.skip_lines or 0, options.delimiter
    lines = read_first_lines(file, skip_lines)
    if lines and (declared := _declared_delimiter(lines[0])):
        skip_lines, lines, delimiter = skip_lines + 1, lines[1:], delimiter or declared
    fits = _fits(lines, delimiter or DELIMITERS, options.quoted)
    if not fits:
        raise TextprepError(f"{file.name} is empty" + (" after --skip-lines." if options.skip_lines else "."))
    fit = fits[0] if delimiter else _choose(fits, usual_delimiter, file.name)
    dialect = replace(fit.dialect, skip_lines=skip_lines, padded=_is_padded(fit))
    quoted = options.quoted
    if quoted is None:
        tabs = dialect.delimiter == "\t" or (fit.width == 1 and usual_delimiter == "\t")
        quoted = dialect.padded or not tabs or _uses_quoting(file, dialect, fit.width)
    return replace(dialect, quoted=quoted)


def _declared_delimiter(line: str) -> str | None:
    match = re.fullmatch(r'"?sep=([^"\r\n])"?[\s,;]*', line, re.IGNORECASE)
    return match[1] if match else None


def _fits(lines: list[str], delimiters: str, quoted: bool | None) -> list[Fit]:
    """The best reading with each separator."""
    fits = []
    for delimiter in delimiters:
        quotings = [quoted] if quoted is not None else [True, False] if delimiter == "\t" else [True]
        readings = [fit for quoting in quotings if (fit := _fit(lines, Dialect(delimiter, quoting)))]
        if readings:
            fits.append(max(readings, key=lambda fit: fit.score))
    return fits


def _fit(lines: list[str], dialect: Dialect) -> Fit | None:
    rows = [row for _, _, row in dialect.sample(lines)]
    if not rows:
        return None
    titles, verdict = locate_header(rows)
    return Fit(dialect, rows[titles:], verdict)


def _choose(fits: list[Fit], usual_delimiter: str, name: str) -> Fit:
    usual = next((fit for fit in fits if fit.dialect.delimiter == usual_delimiter), fits[0])
    plausible = [fit for fit in fits if fit is usual or fit.score[0] or fit.regular_share > 0.8]
    if usual_delimiter == "\t":  # A TSV's texts are full of commas, so only a header can overrule its name.
        plausible = [
            fit for fit in plausible if fit is usual or fit.verdict >= Verdict.HEADER or len(fit.rows) > 9
        ]
    best = max(plausible, key=lambda fit: fit.score)
    if best.width > 1:
        if best is not usual and best.score == usual.score:
            logger.warning(
                "%s is split at %r, though %r fits too. If that is wrong, pass --delimiter.",
                *(name, best.dialect.delimiter, usual_delimiter),
            )
        return best
    if best.verdict != Verdict.KNOWN_HEADER and best.regular_share > 0.6:
        return best  # Only the first row is odd. Reading will say so.
    if usual_delimiter == "\t" or best.regular_share > 0.9:
        return best
    rows = [[best.dialect.delimiter.join(row)] for row in best.rows]
    return Fit(replace(best.dialect, delimiter=NO_DELIMITER), rows, best.verdict)


def _is_padded(fit: Fit) -> bool:
    """Whether the header and the rows all have a space after each separator."""
    later_cells = [cell for row in fit.rows[:2] for cell in row[1:] if cell]
    second_cells = [row[1] for row in fit.rows if len(row) > 1 and row[1]]
    return bool(later_cells) and all(cell.startswith(" ") for cell in [*later_cells[:1], *second_cells])


def _uses_quoting(file: TextFile, dialect: Dialect, width: int) -> bool:
    """Tell a TSV that Excel or pandas quoted from one whose quotes are part of the text."""
    cell = f'(?:{QUOTED_CELL}|[^"\t\r\n]*+)'
    well_quoted = re.compile(f"{cell}(?:[\t\r\n]{cell})*+")
    doubtful_line = None
    with file.open(skip_lines=dialect.skip_lines) as stream:
        for first_line, block in _blocks_with_quotes(stream):
            lines = [line for line in split_lines(block) if line.strip()]
            tabs = [line.count("\t") for line in lines]
            titles = (
                tabs.index(width - 1) if first_line == dialect.skip_lines + 1 and width - 1 in tabs else 0
            )
            has_titles = not any('"' in line for line in lines[:titles])
            lines_are_rows = set(tabs[titles if has_titles else 0 :]) == {width - 1}
            if not well_quoted.fullmatch(block):
                return not lines_are_rows
            cells = re.findall(QUOTED_CELL, block)
            line = first_line + count_line_ends(block[: block.index('"')])
            if not lines_are_rows or any('"' in cell[1:-1] for cell in cells):
                return True
            if width > 1 and any("\t" in cell for cell in cells):
                raise TextprepError(
                    f"{file.name}, line {line}: a quote here may enclose several lines or be part of the text. "
                    "Pass --no-quoted if each line is a row, or --quoted if not."
                )
            # Some writers quote every text, and Excel quotes commas. Nobody quotes just a few plain cells.
            if len(cells) >= len(lines) - 1 > 0 or all(re.search('[,;\r\n]|^""$', cell) for cell in cells):
                return True
            doubtful_line = doubtful_line or line
    if doubtful_line:
        logger.warning(
            "%s, line %d: the quotes around a cell are kept as text. To remove them, pass --quoted.",
            *(file.name, doubtful_line),
        )
    return False


def _blocks_with_quotes(stream: TextStream) -> Iterator[tuple[int, str]]:
    """Blocks that hold a quote, with their first line's number, each extended to end outside quotes."""
    while True:
        first_line, parts = stream.line, [stream.read_block()]
        if not parts[0]:
            return
        quotes, size = parts[0].count('"'), 0
        while quotes % 2 and size < MAX_CELL_BYTES and (line := stream.read_line()):
            parts.append(line)
            quotes, size = quotes + line.count('"'), size + len(line)
        if quotes:
            yield first_line, "".join(parts)
