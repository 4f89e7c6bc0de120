"""Runs an export on ONNX Runtime, on the CPU and without torch."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from textprep.batching.padding import padded_inputs
from textprep.errors import TextprepError, import_extra
from textprep.inference.backend import Outputs
from textprep.steps.ragged import Ragged


class OnnxBackend:
    on_cpu = True
    wants_batches = True

    def __init__(self, graph: Path | bytes, pad_id: int, separator_id: int | None) -> None:
        self._graph = graph.absolute() if isinstance(graph, Path) else graph
        runtime = import_extra("onnxruntime", extra="onnx", purpose="An exported model")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = _threads()
        try:
            self._session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no narrower class.
            raise TextprepError(
                f"ONNX Runtime cannot load {graph if isinstance(graph, Path) else 'the export'}: {error}"
            ) from error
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
        if embeddings:
            raise TextprepError(
                "An export gives only logits, not embeddings. For embeddings, use the model folder that "
                "the export was made from."
            )
        for ids in batches:
            inputs = padded_inputs(ids, pad_id=self._pad_id, separator_id=self._separator_id)
            yield Outputs(*self._session.run(["logits"], inputs))


def _threads() -> int:
    """As many as torch would use. 0 is one for each core."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else 0
