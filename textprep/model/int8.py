"""Quantize an ONNX graph's weights to 8 bits. Activations are then quantized as it runs.

A few channels of a transformer's activations are many times larger than the rest, whatever the text, and
would take up all 256 levels. So each product first shrinks such channels, and has larger weights for them
(SmoothQuant, Xiao et al. 2023).
"""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization


def quantize(path: Path, probe: Mapping[str, np.ndarray]) -> None:
    """Replace the file. `probe` is a batch of ordinary inputs, which shows the large channels."""
    model = onnx.load(path)
    del model.graph.value_info[:]  # The exporter's notes on shapes go stale when the quantizer transposes.
    _smooth(model.graph, _channel_peaks(path, probe))
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)
    # Seven bits for the weights. Eight overflow on x86 processors that lack VNNI, and unsigned ones are slow.
    quantization.quantize_dynamic(model, path, per_channel=True, reduce_range=True)


def _products(graph: Any) -> list[Any]:
    """The nodes that multiply activations by a matrix of weights that no other node uses."""
    uses = Counter(name for node in graph.node for name in node.input)
    own = {weight.name for weight in graph.initializer if len(weight.dims) == 2 and uses[weight.name] == 1}
    return [
        node
        for node in graph.node
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in own and not _is_set(node, "transA")
    ]


def _channel_peaks(path: Path, probe: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    model = onnx.load(path, load_external_data=False)
    names = sorted({node.input[0] for node in _products(model.graph)})
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    # Beside the weights, which a large model keeps in a second file.
    watched = path.with_name("watched.onnx")
    onnx.save(model, watched)
    onnxruntime.disable_telemetry_events()
    values = onnxruntime.InferenceSession(watched, providers=["CPUExecutionProvider"]).run(names, probe)
    watched.unlink()
    return {name: np.abs(x).reshape(-1, x.shape[-1]).max(0) for name, x in zip(names, values, strict=True)}


def _smooth(graph: Any, peaks: Mapping[str, np.ndarray]) -> None:
    weights = {weight.name: weight for weight in graph.initializer}
    shrunk: set[str] = set()
    for node in _products(graph):
        source, weight = node.input[0], weights[node.input[1]]
        # The root shares the burden evenly between activations and weights.
        excess = np.sqrt(np.maximum(peaks[source] / (np.median(peaks[source]) or np.inf), 1))
        grown = numpy_helper.to_array(weight) * (excess if _is_set(node, "transB") else excess[:, None])
        weight.CopyFrom(numpy_helper.from_array(grown, weight.name))
        node.input[0] = f"{source}_smoothed"
        if source not in shrunk:
            shrunk.add(source)
            factors = numpy_helper.from_array(1 / excess, f"{source}_factors")
            graph.initializer.append(factors)
            shrink = helper.make_node("Mul", [source, factors.name], [node.input[0]], f"{source}_shrink")
            graph.node.insert(list(graph.node).index(node), shrink)


def _is_set(node: Any, flag: str) -> bool:
    return any(attribute.name == flag and attribute.i for attribute in node.attribute)
