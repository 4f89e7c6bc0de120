"""Runs an export on ONNX Runtime, on the CPU and without torch."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from textprep.batching.padding import padded_inputs
from textprep.errors import TextprepError, import_extra
from textprep.inference.backend import Batching, Outputs
from textprep.model.onnx_names import EMBEDDINGS, PER_TOKEN_INT8
from textprep.steps.ragged import Ragged


class OnnxBackend:
    on_cpu = True

    def __init__(self, graph: Path | bytes, pad_id: int, separator_id: int | None) -> None:
        self._graph = graph.absolute() if isinstance(graph, Path) else graph
        self._session = _open_session(graph)
        self._embedding_session: Any = None
        # Padding would change the order of sums, and rounding to 8 bits can magnify the last digit.
        is_per_token = PER_TOKEN_INT8 in self._session.get_modelmeta().custom_metadata_map
        self.batching: Batching = "equal lengths" if is_per_token else "similar lengths"
        takes_types = any(entry.name == "token_type_ids" for entry in self._session.get_inputs())
        self._pad_id, self._separator_id = pad_id, separator_id if takes_types else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so the graph travels. A large one goes by its path."""
        graph = self._graph
        if isinstance(graph, Path) and not graph.with_name(f"{graph.name}.data").exists():
            graph = graph.read_bytes()
        return OnnxBackend, (graph, self._pad_id, self._separator_id)

    def __str__(self) -> str:
        return "cpu, with ONNX Runtime"

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        session, names = self._with_embeddings() if embeddings else (self._session, ["logits"])
        for ids in batches:
            inputs = padded_inputs(ids, pad_id=self._pad_id, separator_id=self._separator_id)
            outputs = session.run(names, inputs)
            yield Outputs(outputs[0], outputs[-1] if embeddings else None)

    def _with_embeddings(self) -> tuple[Any, list[str]]:
        """Return a session and the outputs to ask it for. In an older export, the logits must stand in."""
        if self._embedding_session is None:
            onnx = import_extra("onnx", extra="onnx", purpose="Getting embeddings from an export")
            is_file = isinstance(self._graph, Path)
            model = (
                onnx.load(self._graph, load_external_data=False)
                if is_file
                else onnx.load_from_string(self._graph)
            )
            if not any(EMBEDDINGS in node.output for node in model.graph.node):
                return self._session, ["logits"]
            model.graph.output.append(onnx.helper.make_empty_tensor_value_info(EMBEDDINGS))
            folder = self._graph.parent if isinstance(self._graph, Path) else None
            self._embedding_session = _open_session(model.SerializeToString(), folder)
        return self._embedding_session, ["logits", EMBEDDINGS]


def _open_session(graph: Path | bytes, weights_folder: Path | None = None) -> Any:
    runtime = import_extra("onnxruntime", extra="onnx", purpose="An exported model")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = _threads()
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
    """As many as torch would use. 0 is one for each core."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else 0
