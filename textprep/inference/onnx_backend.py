"""Runs an export on ONNX Runtime, on the CPU and without torch."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from textprep.base.pools import ThreadPool
from textprep.batching.padding import padded_inputs
from textprep.errors import TextprepError, import_extra
from textprep.inference.backend import Batching, Outputs
from textprep.model.onnx_names import EMBEDDINGS, PER_TOKEN_INT8
from textprep.steps.ragged import Ragged

_MIN_BATCHES_A_THREAD = 4  # With fewer, most threads would be left waiting for the last batch.


class OnnxBackend:
    on_cpu = True

    def __init__(self, graph: Path | bytes, pad_id: int, separator_id: int | None) -> None:
        self._graph = graph.absolute() if isinstance(graph, Path) else graph
        self._stamp = _stamp(graph)
        self._session = _open_session(graph, _threads())
        self._one_thread_session: Any = None
        self._embedding_session: Any = None
        # Padding would change the order of sums, and rounding to 8 bits can magnify the last digit.
        is_per_token = PER_TOKEN_INT8 in self._session.get_modelmeta().custom_metadata_map
        self.batching: Batching = "equal lengths" if is_per_token else "similar lengths"
        takes_types = any(entry.name == "token_type_ids" for entry in self._session.get_inputs())
        self._pad_id = pad_id
        self._separator_id = separator_id if takes_types else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the graph, since a session cannot be pickled. A large one goes by its path."""
        graph = self._unchanged_graph()
        if isinstance(graph, Path) and not graph.with_name(f"{graph.name}.data").exists():
            graph = graph.read_bytes()
        return OnnxBackend, (graph, self._pad_id, self._separator_id)

    def __str__(self) -> str:
        return "cpu, with ONNX Runtime"

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        if embeddings:
            return map(partial(self._run_batch, *self._with_embeddings()), batches)
        if self.batching == "equal lengths":
            batches = list(batches)
            threads = _threads() or pa.cpu_count()
            if 1 < threads <= len(batches) / _MIN_BATCHES_A_THREAD and self._has_one_thread_session():
                return self._run_side_by_side(batches, threads)
        return map(partial(self._run_batch, self._session, ["logits"]), batches)

    def _run_side_by_side(self, batches: list[Ragged], threads: int) -> Iterator[Outputs]:
        """Give each thread whole batches. They are small, so sharing each among the threads gains less."""
        run = partial(self._run_batch, self._one_thread_session, ["logits"])
        with ThreadPool(threads, "textprep-onnx") as pool:
            yield from pool.map(run, batches)

    def _run_batch(self, session: Any, names: list[str], ids: Ragged) -> Outputs:
        """Run one batch for the outputs in `names`: first the logits, then the embeddings if it has two."""
        inputs = padded_inputs(ids, pad_id=self._pad_id, separator_id=self._separator_id)
        return Outputs(*session.run(names, inputs))

    def _has_one_thread_session(self) -> bool:
        """Open the session with one thread if it is not open yet, and tell whether there is one.

        It holds a second copy of the weights, so it is opened only when it is first of use.
        """
        if self._one_thread_session is None:
            with suppress(TextprepError):
                self._one_thread_session = _open_session(self._unchanged_graph(), threads=1)
        return self._one_thread_session is not None

    def _with_embeddings(self) -> tuple[Any, list[str]]:
        """Return a session and the outputs to ask it for. In an older export, the logits must stand in."""
        if self._embedding_session is None:
            onnx = import_extra("onnx", extra="onnx", purpose="Getting embeddings from an export")
            graph = self._unchanged_graph()
            if isinstance(graph, Path):
                model = onnx.load(graph, load_external_data=False)
            else:
                model = onnx.load_from_string(graph)
            if not any(EMBEDDINGS in node.output for node in model.graph.node):
                return self._session, ["logits", "logits"]
            model.graph.output.append(onnx.helper.make_empty_tensor_value_info(EMBEDDINGS))
            folder = graph.parent if isinstance(graph, Path) else None
            self._embedding_session = _open_session(model.SerializeToString(), _threads(), folder)
        return self._embedding_session, ["logits", EMBEDDINGS]

    def _unchanged_graph(self) -> Path | bytes:
        """Return the graph, or raise if its file has changed since it was loaded.

        A service may get a new export while it runs. The two models' outputs must not be mixed.
        """
        if _stamp(self._graph) != self._stamp:
            raise TextprepError(f"{self._graph!s} has changed since it was loaded. Load the model again.")
        return self._graph


def _stamp(graph: Path | bytes) -> tuple[int, ...] | None:
    """Return numbers that change when the graph's file is replaced."""
    if isinstance(graph, Path):
        with suppress(OSError):
            status = graph.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _open_session(graph: Path | bytes, threads: int, weights_folder: Path | None = None) -> Any:
    runtime = import_extra("onnxruntime", extra="onnx", purpose="An exported model")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    if weights_folder:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(weights_folder)
        )
    try:
        return runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower class.
        raise TextprepError(
            f"ONNX Runtime cannot load {graph if isinstance(graph, Path) else 'the export'}: {error}"
        ) from error


def _threads() -> int:
    """Return the number of threads that torch would use, where 0 means one for each core."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else 0
