"""Quantize an ONNX graph to 8 bits, so that a row's answer does not depend on the other rows of its batch.

Weights get a scale for each output, and activations get a scale for each token while the graph runs.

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
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from textprep.model.onnx_names import PER_TOKEN_INT8

_CONTRIB = "com.microsoft"
# Seven bits for the weights. Eight overflow on x86 processors that lack VNNI, and unsigned ones are slow.
_MAX_WEIGHT = 63
_MAX_ACTIVATION = 127
_ZERO_POINT = 128
_LARGE_CHANNEL = 4.0  # Against the median channel. Smoothing costs a pass, so it is left out below this.


def quantize(path: Path, probe: Mapping[str, np.ndarray]) -> None:
    """Replace the file. `probe` is a batch of ordinary inputs, which shows the large channels."""
    model = onnx.load(path)
    _cut_sliced_weights(model.graph)
    peaks = _channel_peaks(path, {node.input[0] for node in _products(model.graph)}, probe)
    rewriter = _Rewriter(model.graph)
    products = {node.output[0] for node in _products(model.graph)}
    tables = {node.output[0] for node in _lookups(model.graph)}
    for node in model.graph.node:
        if node.output[0] in products:
            rewriter.add_product(node, peaks[node.input[0]])
        elif node.output[0] in tables:
            rewriter.add_lookup(node)
        else:
            rewriter.nodes.append(node)
    rewriter.finish()
    if all(entry.domain != _CONTRIB for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    model.metadata_props.add(key=PER_TOKEN_INT8, value="1")
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)
    onnx.save(model, path)


class _Rewriter:
    def __init__(self, graph: Any) -> None:
        self.nodes: list[Any] = []
        self._graph = graph
        self._weights = {weight.name: weight for weight in graph.initializer}
        self._quantized: dict[str, tuple[str, str]] = {}  # For an activation: its integers and its scales.
        self._constant("int8.last_axis", np.array([-1]))
        self._constant("int8.one", np.float32(1))
        self._constant("int8.step", np.float32(1 / _MAX_ACTIVATION))
        self._constant("int8.tiny", np.float32(1e-12))
        self._constant("int8.zero_point", np.uint8(_ZERO_POINT))

    def add_product(self, node: Any, peaks: np.ndarray) -> None:
        source, weight_name = node.input[:2]
        name = node.output[0]
        # The root shares the burden evenly between activations and weights.
        excess = np.sqrt(np.maximum(peaks / (np.median(peaks) or np.inf), 1))
        is_smoothed = excess.max() ** 2 > _LARGE_CHANNEL
        if source not in self._quantized:
            self._quantized[source] = self._quantize_tokens(source, 1 / excess if is_smoothed else None)
        integers, token_scales = self._quantized[source]

        weight = numpy_helper.to_array(self._weights[weight_name])
        weight = weight.T if _is_set(node, "transB") else weight
        weight = weight * excess[:, None] if is_smoothed else weight
        scales = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _MAX_WEIGHT
        self._replace(weight_name, np.round(weight / scales).astype(np.int8))
        inputs = [
            integers,
            weight_name,
            "int8.one",
            self._constant(f"{name}.scales", scales),
            "int8.zero_point",
        ]
        product = self._add("MatMulIntegerToFloat", inputs, f"{name}.product", domain=_CONTRIB)
        has_bias = len(node.input) > 2
        scaled = self._add("Mul", [product, token_scales], f"{name}.scaled" if has_bias else name)
        if has_bias:
            self._add("Add", [scaled, node.input[2]], name)

    def add_lookup(self, node: Any) -> None:
        """Add a lookup in an embedding table that is quantized to int8, with a scale for each of its rows."""
        table_name, ids = node.input
        name = node.output[0]
        table = numpy_helper.to_array(self._weights[table_name])
        scales = np.maximum(np.abs(table).max(axis=1, keepdims=True), 1e-12) / _MAX_ACTIVATION
        self._replace(table_name, np.round(table / scales).astype(np.int8))
        integers = self._add("Gather", [table_name, ids], f"{name}.integers")
        numbers = self._add("Cast", [integers], f"{name}.numbers", to=TensorProto.FLOAT)
        row_scales = self._add(
            "Gather", [self._constant(f"{name}.table_scales", scales), ids], f"{name}.scales"
        )
        self._add("Mul", [numbers, row_scales], name)

    def finish(self) -> None:
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in self.nodes]
        del self._graph.node[:]
        self._graph.node.extend(nodes)
        # The exporter's notes on the weights' shapes and types no longer hold.
        notes = [note for note in self._graph.value_info if note.name not in self._weights]
        del self._graph.value_info[:]
        self._graph.value_info.extend(notes)

    def _quantize_tokens(self, source: str, factors: np.ndarray | None) -> tuple[str, str]:
        name = f"{source}.int8"
        if factors is not None:
            source = self._add(
                "Mul", [source, self._constant(f"{name}.factors", factors)], f"{name}.smoothed"
            )
        sizes = self._add("Abs", [source], f"{name}.sizes")
        peaks = self._add("ReduceMax", [sizes, "int8.last_axis"], f"{name}.peaks")
        steps = self._add("Mul", [peaks, "int8.step"], f"{name}.steps")
        scales = self._add("Max", [steps, "int8.tiny"], f"{name}.scales")
        levels = self._add(
            "Mul", [source, self._add("Reciprocal", [scales], f"{name}.inverse")], f"{name}.levels"
        )
        return self._add("QuantizeLinear", [levels, "int8.one", "int8.zero_point"], name), scales

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], f"{output}.node", **attributes))
        return output

    def _constant(self, name: str, value: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _replace(self, name: str, value: np.ndarray) -> None:
        self._weights[name].CopyFrom(numpy_helper.from_array(np.ascontiguousarray(value), name))


def _cut_sliced_weights(graph: Any) -> None:
    """Replace each slice of a weight with a weight of its own.

    The last layer needs this, since it multiplies by parts of one matrix.
    """
    weights = {weight.name: weight for weight in graph.initializer}
    for node in [
        node for node in graph.node if node.op_type == "Slice" and set(node.input) <= weights.keys()
    ]:
        inputs = {name: numpy_helper.to_array(weights[name]) for name in node.input}
        results: Any = ReferenceEvaluator(node).run(None, inputs)
        graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(results[0]), node.output[0]))
        graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    for name in weights.keys() - used:
        graph.initializer.remove(weights[name])


def _own_matrices(graph: Any) -> set[str]:
    """Name the matrices of weights that only one node uses."""
    uses = Counter(name for node in graph.node for name in node.input)
    return {
        weight.name
        for weight in graph.initializer
        if len(weight.dims) == 2 and weight.data_type == TensorProto.FLOAT and uses[weight.name] == 1
    }


def _products(graph: Any) -> list[Any]:
    own = _own_matrices(graph)
    return [
        node
        for node in graph.node
        if node.op_type in ("MatMul", "Gemm")
        and node.input[1] in own
        and not _is_set(node, "transA")
        and all(one.f == 1 for one in node.attribute if one.name in ("alpha", "beta"))
    ]


def _lookups(graph: Any) -> list[Any]:
    own = _own_matrices(graph)
    return [
        node
        for node in graph.node
        if node.op_type == "Gather" and node.input[0] in own and not _is_set(node, "axis")
    ]


def _channel_peaks(path: Path, wanted: set[str], probe: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    model = onnx.load(path, load_external_data=False)
    names = sorted(wanted)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    # Beside the weights, which a large model keeps in a second file.
    watched = path.with_name("watched.onnx")
    onnx.save(model, watched)
    onnxruntime.disable_telemetry_events()
    values = onnxruntime.InferenceSession(watched, providers=["CPUExecutionProvider"]).run(names, probe)
    watched.unlink()
    return {name: np.abs(x).reshape(-1, x.shape[-1]).max(0) for name, x in zip(names, values, strict=True)}


def _is_set(node: Any, flag: str) -> bool:
    return any(attribute.name == flag and attribute.i for attribute in node.attribute)
