"""Write a classifier as an ONNX graph on padded batches."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from textprep.base.locks import torch_state
from textprep.errors import TextprepError, import_extra
from textprep.model.classifier import Classifier
from textprep.model.onnx_names import EMBEDDINGS

_LARGEST_PROTOBUF = 2**31 - 2**26


class _Padded(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self.model.forward_padded(input_ids, attention_mask, token_type_ids)


def write_onnx(model: Classifier, path: Path, *, int8_probe: Mapping[str, np.ndarray] | None) -> None:
    """Write the model to `path` as an ONNX graph.

    With `int8_probe`, the padded inputs of some ordinary text, the graph is quantized.
    """
    import_extra("onnxscript", extra="onnx", purpose="Exporting")
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if model.separator_id is not None else [])]
    with torch_state(), _silenced():
        try:
            program = torch.onnx.export(
                _Padded(model).eval(),
                tuple(torch.ones(2, 3, dtype=torch.int64) for _ in names),
                input_names=names,
                output_names=["logits", EMBEDDINGS],
                dynamic_shapes=[{0: "rows", 1: "tokens"} for _ in names],
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise TextprepError(f"torch cannot export this model: {error.__cause__ or error}") from error
        assert program
        program.model.graph.outputs.pop()  # The embeddings keep their name, and the reader can ask for them.
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # They hold torch's stack traces, with this machine's paths.
        program.save(path, external_data=4 * sum(x.numel() for x in model.parameters()) > _LARGEST_PROTOBUF)
        if int8_probe is not None:
            import_extra("onnxruntime", extra="onnx", purpose="--int8")
            from textprep.model.int8 import quantize

            quantize(path, int8_probe)


@contextmanager
def _silenced() -> Iterator[None]:
    """Silence warnings, and log records below errors, inside the block.

    The exporter and the quantizer log at length, and would set up the root logger if it had no handler.
    """
    with warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(max(logging.WARNING, logging.root.manager.disable))
        logging.root.addHandler(placeholder := logging.NullHandler())
        restore.callback(logging.root.removeHandler, placeholder)
        yield
