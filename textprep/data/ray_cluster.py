"""Read and tokenize many files on Ray Data, and get their rows back in order."""

import logging
import os
import pickle
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from types import ModuleType
from typing import Any

import pyarrow as pa

from textprep.config.topics import FileSettings
from textprep.errors import TextprepError, import_extra
from textprep.frames.locations import AnyPath, local_files
from textprep.frames.reading import conform, read_frames
from textprep.frames.sources import STANDARD_STREAM, expand_paths

logger = logging.getLogger(__name__)

Step = Callable[[pa.RecordBatch], pa.RecordBatch]

_CONNECT_SECONDS = 10
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
# What a worker sends back. A frame travels as bytes, or Ray would unify and convert the types of its columns.
_MESSAGE = pa.schema({"frame": pa.large_binary(), "warning": pa.string(), "error": pa.string()})


def shared_files(path: Any) -> list[AnyPath]:
    """Return the files by their full paths, since a worker has a working folder of its own."""
    _import_ray()
    files = expand_paths(path)
    if any(file == STANDARD_STREAM or not (file.is_file() or file.is_dir()) for file in files):
        raise TextprepError("Ray's workers cannot read a pipe. Save the input as a file, or leave out --ray.")
    return [file.absolute() for file in files]


@contextmanager
def connection(address: bool | str) -> Iterator[None]:
    """Keep this process connected to the Ray at `address` while the block runs.

    True stands for the Ray that this process is connected to, or else for a new one on this machine.
    """
    ray, is_local = _import_ray(), address in (True, "local")
    if not is_local and address != "auto":
        _check_head(str(address))
    if ray.is_initialized():
        if not is_local:
            raise TextprepError(
                "This process is already connected to Ray. Pass ray=True to use that cluster."
            )
        yield
        return
    ray_logger = logging.getLogger("ray.data")
    level = ray_logger.level
    ray_logger.setLevel(logging.ERROR)
    try:
        with _started_on_loopback(ray) if is_local else _joined(ray, str(address)):
            yield
    finally:
        ray.shutdown()
        ray_logger.setLevel(level)


def prepare_on_ray(
    files: list[AnyPath], step: Step, schema: pa.Schema, settings: FileSettings
) -> Iterator[pa.RecordBatch]:
    """Run `step` on each frame of the files on Ray, and yield the results in order.

    The warnings and errors are those that reading the files here would give.
    """
    ray = _import_ray()
    task = _FileTask(files[0], step, schema, dict(settings.topic(FileSettings)))
    paths = ray.data.from_items(
        [{"path": pickle.dumps(file)} for file in files], override_num_blocks=len(files)
    )
    messages = paths.map_batches(task.run, batch_size=None, batch_format="pyarrow")
    context = messages.context  # This dataset's own copy.
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    try:
        for table in messages.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for frame, warning, error in zip(*table.columns, strict=True):
                if error.is_valid:
                    raise TextprepError(error.as_py())
                if warning.is_valid:
                    logger.warning(warning.as_py())
                if frame.is_valid:
                    yield from pa.ipc.open_stream(frame.as_buffer())
    except ray.exceptions.RayError as failure:
        raise TextprepError(
            f"A Ray worker failed. Every node needs this version of textprep, and free memory.\n{failure}"
        ) from failure


@dataclass(frozen=True)
class _FileTask:
    """The work on one file. Only the file's place is sent: the worker reads it."""

    first_file: AnyPath
    step: Step
    schema: pa.Schema
    read_options: dict[str, Any]

    def run(self, paths: pa.Table) -> Iterator[pa.Table]:
        package, warnings = logging.getLogger("textprep"), BufferingHandler(capacity=sys.maxsize)
        warnings.setLevel(logging.WARNING)
        package.addHandler(warnings)
        try:
            for path in paths["path"].to_pylist():
                for frame in self._frames(pickle.loads(path)):
                    yield _messages(warnings, frame=_as_bytes(frame))
            yield _messages(warnings)
        except TextprepError as error:
            # Sent as a value, so that the error of the earliest file is the one reported.
            yield _messages(warnings, error=_valid_unicode(str(error)))
        finally:
            package.removeHandler(warnings)

    def _frames(self, path: AnyPath) -> Iterator[pa.RecordBatch]:
        if not all(file.exists() for file in local_files([path])):
            raise TextprepError(
                f"A Ray worker cannot find {path}. Keep the files on storage that all nodes mount."
            )
        for frame in read_frames(path, origin=True, **self.read_options):
            yield self.step(conform(frame, self.schema, file=str(path), first_file=str(self.first_file)))


def _messages(warnings: BufferingHandler, **last: Any) -> pa.Table:
    rows = [*({"warning": _valid_unicode(record.getMessage())} for record in warnings.buffer), last]
    warnings.flush()
    return pa.Table.from_pylist(rows, _MESSAGE)


def _as_bytes(frame: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, frame.schema) as writer:
        writer.write_batch(frame)
    return sink.getvalue().to_pybytes()


def _valid_unicode(message: str) -> str:
    """Escape what is not valid Unicode. A file name need not be valid, and an Arrow string must be."""
    return message.encode(errors="backslashreplace").decode()


@contextmanager
def _started_on_loopback(ray: ModuleType) -> Iterator[None]:
    """Start a Ray that stays on this machine.

    Ray's options alone do not keep it there. If Ray renames what is patched, nothing starts. Ray still keeps
    logs in its temporary folder, and may create an authentication token in ~/.ray.
    """
    from unittest.mock import patch  # Slow to import.

    with (
        # Without this switch, Ray finds its address by a route to a public DNS server, and listens there.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no statistics, this process asks the clouds' metadata services.
        patch("ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", None)),
    ):
        # A TPU would be looked up in a metadata service too.
        ray.init("local", include_dashboard=False, num_gpus=0, resources={"TPU": 0}, **_QUIET)
        yield


@contextmanager
def _joined(ray: ModuleType, address: str) -> Iterator[None]:
    try:
        ray.init(address, **_QUIET)
    except ConnectionError as error:
        raise _cannot_join(address, error) from error
    yield


def _check_head(address: str) -> None:
    """Refuse an address that cannot be reached. Ray would retry it for minutes, in silence."""
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise _cannot_join(address, "not a HOST:PORT")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise _cannot_join(address, error) from error


def _cannot_join(address: str, reason: object) -> TextprepError:
    return TextprepError(
        f"Cannot join the Ray cluster at {address} ({reason}). "
        "Run this on one of the cluster's nodes, with --ray auto or the head's HOST:PORT."
    )


def _import_ray() -> ModuleType:
    import_extra("ray.data", extra="ray", purpose="--ray")
    return import_extra("ray", extra="ray", purpose="--ray")
