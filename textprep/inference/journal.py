"""Keep the finished parts of a `predict` job in a hidden file beside its output, so that it can be resumed.

The file is a series of records. Each is its length and its CRC-32, then its bytes. The first record is JSON
that describes the job, and each later one is an Arrow stream of one part's results. A record that a kill has
cut short fails its checksum, and is computed again.
"""

import json
import logging
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from filelock import FileLock, Timeout

from textprep.base.storage import as_record
from textprep.errors import TextprepError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MAGIC = b"textprep predict journal\n"
_HEADER = struct.Struct("<QI")
_MIN_ROWS = 1000  # A job with fewer is over too soon to be worth a file.


class ResumableError(TextprepError):
    """A failure that is not the input's fault, so that the job's finished parts still hold."""


@dataclass
class Job:
    """All that must be the same for two jobs to give the same output."""

    inputs: list[list[int]]  # The size and the CRC-32 of each file.
    options: dict[str, Any]
    model: str  # A digest of all but its weights.
    probe: list[float]  # Its logits for fixed texts, which stand for its weights and its precision.
    version: int = FORMAT_VERSION

    def changes_from(self, stored: "Job") -> list[str]:
        has_same_probe = len(self.probe) == len(stored.probe) and all(
            math.isclose(now, before, rel_tol=1e-5, abs_tol=1e-4)
            for now, before in zip(self.probe, stored.probe, strict=True)
        )
        changed = {"the input": self.inputs != stored.inputs}
        changed["the model"] = self.model != stored.model or not has_same_probe
        changed |= {
            f"--{key.replace('_', '-')}": stored.options.get(key) != x for key, x in self.options.items()
        }
        return [name for name, has_changed in changed.items() if has_changed]


class Journal:
    def __init__(self, path: Path, describe_job: Callable[[], Job]) -> None:
        self._path = path
        self._describe_job = describe_job
        self._file: IO[bytes] | None = None
        self.is_replaying = False
        self._unsaved: list[pa.RecordBatch] = []
        self.rows = 0

    def resume(self, out: Path, *, may_start_afresh: bool) -> None:
        self._file = self._path.open("r+b")
        self._file.seek(len(_MAGIC))
        if (first := self._read()) is None:
            self._file.close()
            self._file = None
            return
        stored = as_record(Job, json.loads(first), what=self._path, newest=FORMAT_VERSION)
        if changes := self._describe_job().changes_from(stored):
            self.close()
            if may_start_afresh:
                self._file = None
                return
            raise TextprepError(
                f"Cannot resume the job for {out}: {' and '.join(changes)} changed since it began. Undo the "
                "change, or leave out --resume to start afresh."
            )
        self.is_replaying = True

    def part(self, compute: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        """Return the next part's results, from the file if they are there."""
        if self.is_replaying:
            if (stored := self._read()) is not None:
                results = pa.ipc.open_stream(stored).read_next_batch()
                self.rows += len(results)
                return results
            self.is_replaying = False
            logger.info(f"Resuming after {self.rows:,} rows that were finished before.")
        results = compute()
        self.rows += len(results)
        self._unsaved.append(results)
        if self.rows >= _MIN_ROWS:
            try:
                self._save()
            except OSError as error:
                raise TextprepError(
                    f"Cannot write {self._path}: {error.strerror}. Once that is mended, run the command with "
                    "--resume."
                ) from error
        return results

    @property
    def holds_parts(self) -> bool:
        return self._file is not None

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # Only a write that has failed already leaves anything to flush.
                self._file.close()

    def _save(self) -> None:
        if self._file is None:
            job = json.dumps(asdict(self._describe_job())).encode()
            self._file = self._path.open("wb")
            self._file.write(_MAGIC)
            self._write(job)
        for results in self._unsaved:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, results.schema) as stream:
                stream.write(results)
            self._write(sink.getvalue())
        self._unsaved.clear()

    def _write(self, content: Any) -> None:
        assert self._file
        self._file.write(_HEADER.pack(len(content), zlib.crc32(content)))
        self._file.write(content)
        self._file.flush()

    def _read(self) -> bytes | None:
        """Return the next whole record. If there is none, cut off the rest of the file."""
        assert self._file
        start = self._file.tell()
        header = self._file.read(_HEADER.size)
        if len(header) == _HEADER.size:
            length, expected = _HEADER.unpack(header)
            if (
                0 < length <= self._path.stat().st_size
                and zlib.crc32(content := self._file.read(length)) == expected
            ):
                return content
        self._file.seek(start)
        self._file.truncate()
        return None


@contextmanager
def open_journal(
    out: Path, describe_job: Callable[[], Job], *, resume: bool, may_start_afresh: bool = False
) -> Iterator[Journal | None]:
    """Yield the journal of the job that writes `out`, or None where no journal can be kept.

    The file stays only if the job is interrupted, or fails for a reason other than its input. A job that
    has changed is not resumed: it is refused, unless it `may_start_afresh`.
    """
    path = out.with_name(f".{out.name}.textprep-resume")
    with _lock(path) as is_locked:
        exists = os.path.lexists(path)
        if not is_locked or (exists and not _is_ours(path)):
            if resume:
                raise TextprepError(f"Cannot resume: {path} is in use by another job, or is not textprep's.")
            yield None
            return
        journal = Journal(path, describe_job)
        if exists and resume:
            journal.resume(out, may_start_afresh=may_start_afresh)
        elif exists:
            logger.warning("An earlier job for %s was not finished. Without --resume, it starts afresh.", out)
            path.unlink()
        try:
            yield journal
        except KeyboardInterrupt as stop:
            if journal.holds_parts:
                message = f"Stopped after {journal.rows:,} rows. To go on, run the command with --resume."
            else:
                message = f"Stopped before any answers were kept, so nothing was written to {out}."
            stop.args = (message,)
            raise
        except ResumableError:
            raise
        except TextprepError as error:
            if not isinstance(error.__cause__, OSError | RuntimeError | MemoryError):
                journal.close()  # The input must be mended, and then the job cannot be resumed.
                path.unlink(missing_ok=True)
            raise
        finally:
            journal.close()
        path.unlink(missing_ok=True)


@contextmanager
def _lock(path: Path) -> Iterator[bool]:
    lock = FileLock(path.with_suffix(".textprep-lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    except (OSError, NotImplementedError):  # Some network file systems have no locks.
        pass
    try:
        yield True
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        # After a power cut, a file may have zeros in place of what was written last.
        return _MAGIC.startswith(file.read(len(_MAGIC)).rstrip(b"\0"))
