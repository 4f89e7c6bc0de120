"""A folder that a command writes as its output. It replaces only that command's own unedited files."""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from textprep.base.ownership import FILE_RECORD_VERSION, read_output_record, record_beside
from textprep.base.storage import (
    StrPath,
    as_record,
    atomic_path,
    check_not_an_input,
    checksum,
    scratch_beside,
    write_json,
)
from textprep.errors import TextprepError


@dataclass
class OutputRecord:
    command: str
    files: dict[str, list[int]]  # By name: the checksums of the last two writes.
    version: int = FILE_RECORD_VERSION


class OutputFolder:
    """A command's output that is a folder of files. Its record lies beside it, since people publish it.

    Files in it that are not the output's stay where they are, even with `overwrite`.
    """

    def __init__(self, path: StrPath, command: str, inputs: Sequence[Path], *, overwrite: bool) -> None:
        self.path = Path(os.path.realpath(Path(path).expanduser()))
        self._name = path
        self._command = command
        self._inputs = inputs
        self._overwrite = overwrite
        self._record_path = record_beside(self.path)

    def replaced_files(self, names: Collection[str]) -> dict[Path, int | None]:
        """Return the files that an output with these names would replace, or refuse to replace them.

        They include the unedited files of the last output, each of which comes with its checksum.
        """
        present = self._entries()
        by_name = _contents(self.path)
        record = self._last_record()
        recorded = {file: name for name, file in by_name.items() if name in record.files and file.is_file()}
        unedited = {file: now for file in recorded if (now := checksum(file)) in record.files[recorded[file]]}
        replaced = dict.fromkeys(file for name, file in by_name.items() if name in names) | unedited
        check_not_an_input(replaced, self._inputs)
        is_own_output = unedited and record.command == self._command
        others = sorted({*replaced, *recorded} - unedited.keys()) if is_own_output else present
        if others and not self._overwrite:
            raise TextprepError(
                f"{self._name} exists already, and its {others[0].name} was not written by {self._command} "
                "or has changed since, so it may hold your own work. Choose another --out, or pass "
                "--overwrite to replace the model there."
            ) from FileExistsError(self.path)
        return replaced

    @contextmanager
    def writing(self, *, last: str) -> Iterator[Path]:
        """Yield a folder to build the output in, and record what is written there.

        Where files are replaced one by one, the file `last` is removed first and put back last. So a kill
        leaves no mixture of two outputs that passes for a whole one.
        """
        if not self._entries():
            with atomic_path(self.path) as draft:
                draft.mkdir()
                yield draft
                self._record(draft)
            return
        with scratch_beside(self.path) as draft:
            yield draft
            for file in sorted(self._record(draft), key=lambda file: file != self.path / last):
                file.unlink()
                if file.parent != self.path and not any(file.parent.iterdir()):
                    file.parent.rmdir()
            for name, file in sorted(_contents(draft).items(), key=lambda entry: entry[0] == last):
                if file.is_file():
                    with atomic_path(self.path / name) as place:
                        shutil.move(file, place)

    def _record(self, draft: Path) -> list[Path]:
        """Record the draft's files before they appear, and return the files that they replace."""
        files = {name: [checksum(file)] for name, file in _contents(draft).items() if file.is_file()}
        replaced = self.replaced_files(files)
        # The files that are there stay ours, in case the process dies before they are replaced.
        for file, current in replaced.items():
            if current is not None:
                files.setdefault(file.relative_to(self.path).as_posix(), []).append(current)
        write_json(self._record_path, vars(OutputRecord(self._command, files)))
        return list(replaced)

    def _last_record(self) -> OutputRecord:
        stored = read_output_record(self._record_path)
        try:
            return as_record(OutputRecord, stored, what=self._record_path)
        except TextprepError:
            return OutputRecord(self._command, {})

    def _entries(self) -> list[Path]:
        return sorted(self.path.iterdir()) if self.path.is_dir() else []


def _contents(folder: Path) -> dict[str, Path]:
    """Return by name what is in the folder and in its direct subfolders, as deep as any output goes."""
    paths = sorted([*folder.glob("*"), *folder.glob("*/*")])
    return {path.relative_to(folder).as_posix(): path for path in paths}
