"""Tells a TSV that Excel or pandas quoted from one whose quotes are part of the text."""

import logging
import re
from collections.abc import Iterator

from textprep.errors import TextprepError
from textprep.frames.formats.decoding import BLOCK_SIZE, TextFile, count_line_ends, split_lines
from textprep.frames.options import LINE_OVERHEAD, MAX_CELL_BYTES

logger = logging.getLogger(__name__)

QUOTED_CELL = r'"(?:[^"]++|"")*+"'
ANY_CELL = rf'(?:{QUOTED_CELL}|[^"\t\r\n]*+)'
WELL_QUOTED = re.compile(rf"{ANY_CELL}(?:[\t\r\n]{ANY_CELL})*+")


def uses_quoting(file: TextFile, *, skip_lines: int, width: int) -> bool:
    """Tell whether the quotes in a tab-separated file enclose cells, or are part of the text.

    This reads until a block decides it, since the first quote may be anywhere in the file.
    """
    first_quote = 0
    has_needless_quotes = quotes_every_row = False
    for first_line, block in _blocks_with_quotes(file, skip_lines):
        lines = [line for line in split_lines(block) if line.strip()]
        lines_are_rows = _lines_are_rows(lines, width, may_have_titles=first_line == skip_lines + 1)
        if not lines_are_rows or not WELL_QUOTED.fullmatch(block):
            return not lines_are_rows
        cells = re.findall(QUOTED_CELL, block)
        if any('"' in cell[1:-1] for cell in cells):
            return True
        if spanning := next((cell for cell in cells if count_line_ends(cell)), None):
            line = first_line + count_line_ends(block[: block.index(spanning)])
            doubt = (
                f"{file.name}, line {line}: a quote here may enclose several lines, or be part of the text."
            )
            if width > 1:
                raise TextprepError(f"{doubt} Pass --no-quoted if each line is a row, or --quoted if not.")
            logger.warning(
                "%s Those lines are read as one cell. If each line is a row, pass --no-quoted.", doubt
            )
            return True
        # Some writers quote every text, and Excel quotes commas. None quotes just a few plain cells.
        quotes_every_row |= len(cells) >= len(lines) - 1 > 0
        has_needless_quotes |= not all(re.search('[,;]|^"\\s*"$', cell) for cell in cells)
        first_quote = first_quote or first_line + count_line_ends(block[: block.index('"')])
    if not first_quote or quotes_every_row:
        return quotes_every_row
    logger.info(
        "%s, line %d: the quotes around a cell are %s.",
        file.name,
        first_quote,
        "kept as text. To remove them, pass --quoted"
        if has_needless_quotes
        else "removed. To keep them, pass --no-quoted",
    )
    return not has_needless_quotes


def _lines_are_rows(lines: list[str], width: int, *, may_have_titles: bool) -> bool:
    """Tell whether splitting at every tab gives each line the table's width."""
    tabs = [line.count("\t") for line in lines]
    titles = tabs.index(width - 1) if may_have_titles and width - 1 in tabs else 0
    if any(line.startswith('"') for line in lines[:titles]):  # The start of a row, then, and no title.
        titles = 0
    return set(tabs[titles:]) == {width - 1}


def _blocks_with_quotes(file: TextFile, skip_lines: int) -> Iterator[tuple[int, str]]:
    """Yield each block that holds a quote, after its first line's number, extended to end outside quotes."""
    with file.source.open() as raw:  # Most files have none, and bytes are quicker to search.
        if not any(b'"' in chunk for chunk in iter(lambda: raw.read(BLOCK_SIZE), b"")):
            return
    with file.open(skip_lines=skip_lines) as stream:
        for first_line, block in stream.blocks():
            parts, quotes, size = [block], block.count('"'), 0
            while quotes % 2 and size < MAX_CELL_BYTES and (line := stream.read_line()):
                parts.append(line)
                quotes, size = quotes + line.count('"'), size + len(line) + LINE_OVERHEAD
            if quotes:
                yield first_line, "".join(parts)
