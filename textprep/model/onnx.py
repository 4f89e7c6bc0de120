"""A classifier as an ONNX graph on padded batches, and ONNX Runtime to run it."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from textprep.errors import TextprepError, import_extra
from textprep.model.classifier import Classifier, Runnable
from textprep.model.padded import padded_inputs

FILE = "model.onnx"
_LARGEST_PROTOBUF = 2**31 - 2**26


class _Padded(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        return self.model.forward_padded(input_ids, attention_mask, token_type_ids)


def write_onnx(model: Classifier, folder: Path, *, int8_probe: tuple[np.ndarray, np.ndarray] | None) -> None:
    """With `int8_probe`, the ids and mask of some ordinary text, the graph is quantized."""
    import_extra("onnxscript", extra="onnx", purpose="Exporting")
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if model.separator_id is not None else [])]
    is_large = 4 * sum(weight.numel() for weight in model.parameters()) > _LARGEST_PROTOBUF
    path = folder / FILE
    # The exporter and the quantizer talk at length, and would set up the root logger if it had no handler.
    logging.disable(logging.WARNING)
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Padded(model).eval(),
                tuple(torch.ones(2, 3, dtype=torch.int64) for _ in names),
                path,
                input_names=names,
                output_names=["logits"],
                dynamic_shapes=[{0: "rows", 1: "tokens"} for _ in names],
                external_data=is_large,
                verbose=False,
            )
            if int8_probe is not None:
                _quantize(path, padded_inputs(*int8_probe, model.separator_id))
    except torch.onnx.OnnxExporterError as error:
        raise TextprepError(f"torch cannot export this model to ONNX: {error.__cause__ or error}") from error
    finally:
        logging.root.removeHandler(placeholder)
        logging.disable(logging.NOTSET)


def _quantize(path: Path, probe: dict[str, Tensor]) -> None:
    import_extra("onnxruntime", extra="onnx", purpose="--int8")
    from textprep.model.int8 import quantize

    quantize(path, {name: values.numpy() for name, values in probe.items()})


class OnnxModel(Runnable):
    """It runs on the CPU, on as many threads as torch has."""

    def __init__(self, path: Path, *, separator_id: int | None) -> None:
        super().__init__()
        runtime = import_extra("onnxruntime", extra="onnx", purpose="An exported model")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no narrower class.
            raise TextprepError(f"ONNX Runtime cannot load {path}: {error}") from error
        takes_types = any(entry.name == "token_type_ids" for entry in self._session.get_inputs())
        self.separator_id = separator_id if takes_types else None

    def pack(self, ids: np.ndarray, mask: np.ndarray, *, static: bool = False) -> dict[str, Tensor]:
        return padded_inputs(ids, mask, self.separator_id)

    def forward(self, **inputs: Tensor) -> Tensor:
        [logits] = self._session.run(["logits"], {name: x.cpu().numpy() for name, x in inputs.items()})
        return torch.from_numpy(logits)
