"""Reads a folder that holds a folder for each class, in which each file is a text."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from textprep.errors import TextprepError, listed
from textprep.frames.folders import class_folders, is_document
from textprep.frames.formats.decoding import TextFile, detect_encoding, report_encoding
from textprep.frames.formats.text_rows import text_frame
from textprep.frames.locations import AnyPath
from textprep.frames.opener import SourceOpener
from textprep.frames.options import FRAME_BYTES, MAX_CELL_BYTES, ReadOptions
from textprep.frames.origin import FILE_COLUMN, valid_name, with_layout

UNLABELLED = ("unsup", "unlabeled", "unlabelled")  # IMDb has the first.
CHUNK_ROWS = 1024


def read_documents(folder: AnyPath, options: ReadOptions, opener: SourceOpener) -> Iterator[pa.RecordBatch]:
    classes, rows, size = class_folders(folder, finds_every_row=options.finds_every_row), [], 0
    paths = [(inner.name, path) for inner, files in classes.items() for path in files]
    if unread := [f"{label}/{path.name}" for label, path in paths if not is_document(path)]:
        raise TextprepError(
            f"{folder} has a folder for each class, but these files in them are not named as texts: "
            f"{listed(unread, 10)}. Save each one as a .txt file, or move it out of {folder}."
        )
    guessed: defaultdict[str, list[AnyPath]] = defaultdict(list)
    for label, path in paths:
        with opener.open(path) as source:
            if not (encoding := options.encoding):
                guessed[encoding := detect_encoding(source, options)].append(path)
            with TextFile(source, encoding).open(skip_lines=options.skip_lines or 0) as stream:
                text = stream.read(MAX_CELL_BYTES + 1)
        if len(text) <= MAX_CELL_BYTES:  # A text that was cut must stay too long, so that it is refused.
            text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
        name, label = valid_name(str(path)), valid_name(label)
        rows.append((name, text, "" if label.lower() in UNLABELLED else label))
        size += len(text)
        if len(rows) == CHUNK_ROWS or size > FRAME_BYTES or path is paths[-1][1]:
            frame = text_frame(rows, ["file", "text", "label"], "", [1] * len(rows))
            yield with_layout(frame.set_column(3, FILE_COLUMN, frame["file"]), format="folders")
            rows, size = [], 0
    for encoding, (first, *others) in guessed.items():
        name = f"{first} (like {len(others):,} more)" if others else str(first)
        with opener.open(first) as source:
            report_encoding(name, TextFile(source, encoding))
