"""Records of which files textprep wrote, for a folder or for one output. No other file is replaced."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from textprep.base.storage import (
    StrPath,
    as_json,
    as_record,
    atomic_path,
    check_version,
    checksum,
    read_json,
    remove_stale_drafts,
    write_json,
)
from textprep.errors import TextprepError

FORMAT_VERSION = 4
RECORD_FILE = ".textprep-run"  # Empty in version 1.
FILE_RECORD_VERSION = 2
_MOST_NAME_BYTES = 239  # With a longer name, the record's name would pass the usual limit of 255.


@dataclass
class FolderRecord:
    # By relative path: the checksums of the last two writes, or None for a file that may change in place.
    files: dict[str, list[int] | None] = field(default_factory=dict)
    began_in_version: int = FORMAT_VERSION
    version: int = FORMAT_VERSION


class OwnedFolder:
    """A folder with a record of which files in it textprep wrote.

    A file is recorded before it appears, so a kill at any point leaves none unaccounted for.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.record = FolderRecord()
        self._has_unsaved_removals = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder against other runs. The system frees the lock however the process dies."""
        # Locking empties a file. Ours is always empty, so a `.lock` that holds anything is someone else's.
        usual, stored = self.path / ".lock", self.path / RECORD_FILE
        is_taken = os.path.lexists(usual) and (usual.is_dir() or usual.lstat().st_size)
        lock = FileLock(self.path / ".textprep-lock" if is_taken else usual, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise TextprepError(
                f"Another run is using {self.path}. Wait for that run to finish, or choose another --out."
            ) from None
        except OSError as error:
            raise TextprepError(f"Cannot write to the folder {self.path}: {error.strerror}.") from error
        try:
            for folder in [self.path, *self.path.glob("*/")]:
                remove_stale_drafts(folder)
            if has_record := stored.is_file() and stored.stat().st_size > 0:
                self.record = as_record(FolderRecord, read_json(stored), what=stored, newest=FORMAT_VERSION)
            self._recognise_files(has_record=has_record)
            # Once a file of ours has gone, its name is free for others.
            present = {self._name(file) for file in self.recorded_files() if file.exists()}
            self.record.files = {name: sums for name, sums in self.record.files.items() if name in present}
            yield
        finally:
            if self._has_unsaved_removals:
                with suppress(OSError):
                    self._save()
            lock.release()

    def _recognise_files(self, *, has_record: bool) -> None:
        """Add to the record the files that their content shows to be ours."""

    def own_files(self, path: Path) -> list[Path]:
        """Return our files at or under `path`."""
        return list(filter(self._owns, _files(path)))

    def recorded_files(self) -> list[Path]:
        names = (name for name in map(Path, self.record.files) if not (name.anchor or ".." in name.parts))
        return [self.path / name for name in names]

    def check_free(self, paths: Iterable[Path]) -> None:
        """Refuse if writing a file at one of these paths would replace someone else's."""
        for path in paths:
            above = (self.path / parent for parent in path.relative_to(self.path).parents)
            in_the_way = [parent for parent in above if os.path.lexists(parent) and not parent.is_dir()]
            if in_the_way or (os.path.lexists(path) and not self._owns(path)):
                raise TextprepError(
                    f"{next(iter(in_the_way), path)} exists already, and was not written by textprep or has "
                    "changed since. Choose another --out, or move it away."
                )

    def claim(self, *paths: Path) -> None:
        """Record files that are about to be written in place."""
        self.check_free(paths)
        self.adopt(paths)

    def adopt(self, paths: Iterable[Path]) -> None:
        """Record files that a library has just made for us."""
        self.record.files |= dict.fromkeys(map(self._name, paths))
        self._save()

    @contextmanager
    def writing(self, target: Path, *, may_change: bool = False) -> Iterator[Path]:
        """Yield a path to build `target` at, as `atomic_path` does, and record what is written there as ours.

        Others' files inside a folder that is replaced stay where they are.
        """
        with atomic_path(target, replace_folder=True) as draft:
            yield draft
            written = {target / file.relative_to(draft): file for file in _files(draft)}
            ours = set(self.own_files(target))
            self.check_free(written.keys() - ours)
            for path, file in written.items():
                before = (self.record.files.get(self._name(path)) or []) if path in ours else []
                # The file that is there stays ours, in case the process dies before it is replaced.
                current = [checksum(path)] if path in ours and len(before) != 1 else before
                self.record.files[self._name(path)] = None if may_change else [*current, checksum(file)]
            if target.is_dir():
                link_tree(target, draft, without=ours)
            self._save()

    def write_json(self, target: Path, value: object) -> None:
        self.write_text(target, as_json(value))

    def write_text(self, target: Path, text: str) -> None:
        with self.writing(target) as draft:
            draft.write_text(text, encoding="utf-8")

    def remove(self, path: Path) -> None:
        """Delete our files at or under `path`, and the folders that this empties."""
        ours = self.own_files(path)
        if ours and path.is_dir() and ours == _files(path) and not path.is_symlink():
            # Renamed first, so that a kill leaves no half of it, but only a stale draft.
            aside = path.rename(path.with_name(f".textprep-{secrets.token_hex(6)}.partial"))
            shutil.rmtree(aside, ignore_errors=True)
        for file in ours:
            file.unlink(missing_ok=True)
            for folder in file.relative_to(self.path).parents[:-1]:
                with suppress(OSError):
                    (self.path / folder).rmdir()
        for file in self.recorded_files():
            if file.is_relative_to(path):
                del self.record.files[self._name(file)]
                self._has_unsaved_removals = True  # It can wait: `locked` drops the files that are gone.

    def _owns(self, file: Path) -> bool:
        checksums = self.record.files.get(self._name(file), [])
        if checksums == [] or file.is_symlink() or not file.is_file():
            return False
        return checksums is None or checksum(file) in checksums

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _save(self) -> None:
        """Write the record to its file in one step.

        This is cheaper than `atomic_path`, which guards against other writers. The folder's lock does that
        here.
        """
        draft = self.path / f"{RECORD_FILE}.partial"
        with draft.open("w", encoding="utf-8") as file:
            file.write(as_json(vars(self.record)))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / RECORD_FILE)
        self._has_unsaved_removals = False


@dataclass
class FileRecord:
    command: str
    checksums: list[int]  # Those of the last two writes.
    version: int = FILE_RECORD_VERSION


class OwnedFile:
    """A command's output file, with a hidden record beside it of what the command wrote there.

    As in a folder, the file is recorded before it appears.
    """

    def __init__(self, path: StrPath, command: str, *, overwrite: bool) -> None:
        self.path = Path(path).expanduser()
        self._command = command
        self._overwrite = overwrite
        self._record_path = record_beside(self.path)

    def check_free(self) -> None:
        """Refuse to replace anything but the command's own unedited output, unless told to overwrite."""
        if not self._overwrite:
            self._own_checksums()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to build the file at, as `atomic_path` does, and record what is written there."""
        with atomic_path(self.path) as draft:
            yield draft
            written = checksum(draft)
            # The file that is there stays ours, in case the process dies before it is replaced.
            current = [] if self._overwrite else self._own_checksums()
            write_json(self._record_path, vars(FileRecord(self._command, [*current, written])))

    def _own_checksums(self) -> list[int]:
        """Return the checksum of the file that is there, if it holds anything. Refuse someone else's file."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return []
        recorded = self._recorded_checksums()
        if recorded and (current := checksum(self.path)) in recorded:
            return [current]
        raise TextprepError(
            f"{self.path} was not written by {self._command} or has changed since, so it may hold your own "
            "work. Choose another --out, or pass --overwrite to replace it."
        ) from FileExistsError(self.path)

    def _recorded_checksums(self) -> list[int]:
        """Return the checksums that this command has recorded. A missing or damaged record has none."""
        stored = read_output_record(self._record_path)
        if isinstance(stored, int):  # Version 1 is a bare checksum, and only these two commands wrote it.
            return [stored] if self._command in ("audit", "select") else []
        with suppress(TextprepError):
            record = as_record(FileRecord, stored, what=self._record_path)
            if record.command == self._command:
                return record.checksums
        return []


def record_beside(output: Path) -> Path:
    """Return the path of the hidden record of a command's output."""
    target = Path(os.path.realpath(output))
    name = os.fsencode(target.name)
    stem = target.name if len(name) <= _MOST_NAME_BYTES else zlib.crc32(name)
    return target.parent / f".{stem}.textprep-crc32"


def read_output_record(path: Path) -> object:
    """Read an output's record, and refuse one that is too new. A missing or damaged one gives None."""
    try:
        stored = read_json(path)
    except TextprepError:
        return None
    if isinstance(stored, dict) and "version" in stored:
        check_version(stored["version"], newest=FILE_RECORD_VERSION, what=str(path))
    return stored


def is_recorded(file: Path) -> bool:
    """Tell whether a file exists, and the record of a folder around it lists it."""
    for folder in file.parents[:2] if file.is_file() else ():
        with suppress(TextprepError, KeyError, TypeError):
            if file.relative_to(folder).as_posix() in read_json(folder / RECORD_FILE)["files"]:
                return True
    return False


def link(old: StrPath, new: StrPath) -> None:
    """Make a hard link to a file, or a copy where the file system cannot link it."""
    try:
        os.link(old, new)
    except OSError:
        shutil.copy2(old, new)


def link_tree(source: Path, target: Path, *, without: Iterable[Path] = ()) -> None:
    """Give `target` the files of `source` too."""
    left_out = set(without)

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) in left_out]

    shutil.copytree(source, target, symlinks=True, ignore=ignored, copy_function=link, dirs_exist_ok=True)


def _files(path: Path) -> list[Path]:
    entries = sorted(path.rglob("*")) if path.is_dir() else [path] * os.path.lexists(path)
    return [entry for entry in entries if entry.is_symlink() or not entry.is_dir()]
