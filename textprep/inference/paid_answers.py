"""Keep a fallback's answers in a hidden file beside a job's output, until that output is written.

The answers are found by a digest of their text, so they outlast a change to the input or to the options. The
job's journal does not. After its first line, the file has a line of JSON for each batch.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from textprep.errors import TextprepError

_MAGIC = b"textprep fallback answers 1\n"


@dataclass
class PaidAnswers:
    path: Path | None = None  # Without one, the answers last only as long as the call.
    cells: dict[str, str | None] = field(default_factory=dict)

    def add(self, cells: dict[str, str | None]) -> None:
        self.cells |= cells
        if self.path:
            # The line break comes first, since a kill may have cut the last line short.
            _write(self.path, "ab", b"\n" + json.dumps(cells).encode())

    def advice(self) -> str:
        """Tell someone whose job has stopped what became of the answers."""
        if not self.cells:
            return ""
        answers = f"The fallback's answers for {len(self.cells):,} texts"
        if self.path:
            return f"{answers} are kept. With --resume, it is not asked for those again."
        return f"{answers} are lost. Only predict with a file as --out keeps them."


@contextmanager
def open_paid_answers(out: Path | None, *, resume: bool) -> Iterator[PaidAnswers]:
    """Yield the answers of the job that writes `out`. The file stays if the job does not finish."""
    if out is None or (out.exists() and not out.is_file()):
        yield PaidAnswers()
        return
    path = out.with_name(f".{out.name}.textprep-answers")
    paid = PaidAnswers(path, _read(path))
    if paid.cells and not resume:
        raise TextprepError(
            f"An earlier job for {out} was not finished, and has kept the fallback's answers for "
            f"{len(paid.cells):,} texts. Add --resume to use them. To ask for them again, delete {path}."
        )
    if not paid.cells:
        _write(path, "wb", _MAGIC)  # A folder that cannot be written then costs no answer.
    try:
        yield paid
    except KeyboardInterrupt as stop:
        if paid.cells:
            stop.args = (f"Stopped. {paid.advice()}",)
        raise
    finally:
        if not paid.cells:
            path.unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _read(path: Path) -> dict[str, str | None]:
    if not os.path.lexists(path):
        return {}
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else None
    if content is None or not _MAGIC.startswith(content[: len(_MAGIC)]):
        raise TextprepError(f"{path} is not textprep's. Move that file, or choose another --out.")
    cells = {}
    for line in content.splitlines()[1:]:
        with suppress(ValueError, TypeError):
            cells.update(json.loads(line))
    return cells


def _write(path: Path, mode: str, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise TextprepError(
            f"Cannot write {path}: {error.strerror}. Once that is mended, run the command with --resume."
        ) from error
