"""Calls a function in a new Python process, which shares nothing with this one, as a spawned worker does.

This file is also that process's program, so it imports nothing from textprep, which may not be installed.
"""

import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

_MARK = "TEXTPREP_FRESH_PROCESS"
_CACHED_FUNCTION = type(cache(print))


class FreshProcessError(Exception):
    """The error for a new process that failed. Its message tells why."""


def is_fresh_process() -> bool:
    return _MARK in os.environ


class Snapshot:
    """A value as it is now, which `call` passes on. A failure to save the value is reported only then."""

    def __init__(self, value: Any) -> None:
        self._pickled, self._problem = b"", ""
        try:
            self._pickled = _dumps(value)
        except Exception as error:
            self._problem = f"{type(error).__name__}: {error}"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._problem:
            raise FreshProcessError(self._problem)
        return pickle.loads, (self._pickled,)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, as a new process with another hash seed computes it."""
    files = {name: vars(module).get("__file__") for name, module in _modules().items()}
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = os.environ | {"PYTHONHASHSEED": hash_seed, _MARK: "1"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exchange")
        path.write_bytes(pickle.dumps((sys.path, files, pickle.dumps((function, arguments)))))
        command = [
            sys.executable,
            "-P",
            __file__,
            str(path),
        ]  # With -P, this file's neighbours hide no module.
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            printed = done.stderr.decode(errors="replace").strip()[-2000:]
            raise FreshProcessError(printed or f"It ended with the status {done.returncode}.")
        return pickle.loads(path.read_bytes())


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Save a script's function whole under `functools.cache` too. cloudpickle saves only its name."""
        if isinstance(value, _CACHED_FUNCTION) and value.__module__ == "__main__":
            return cache, (value.__wrapped__,)
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    """Pickle a value, with the whole of any function that cannot be imported, such as a notebook's."""
    registered = cloudpickle.list_registry_pickle_by_value()
    made_in_memory = [
        module
        for name, module in _modules().items()
        if name.isidentifier() and name == module.__name__ and name not in registered
        if not (vars(module).get("__spec__") or vars(module).get("__file__"))
    ]
    for module in made_in_memory:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(value)
    finally:
        for module in made_in_memory:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _modules() -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if type(module) is ModuleType}


class _ByFile:
    """Finds the modules that the first process did not get through `sys.path`, such as test files."""

    def __init__(self, files: dict[str, str | None]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name not in self._files:
            return None
        file = self._files[name]
        return spec_from_file_location(name, file) if file else ModuleSpec(name, None, is_package=True)


def _serve(path: Path) -> None:
    sys.path, files, work = pickle.loads(path.read_bytes())
    sys.meta_path.append(_ByFile(files))
    function, arguments = pickle.loads(work)  # Only now can their modules be found.
    path.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
