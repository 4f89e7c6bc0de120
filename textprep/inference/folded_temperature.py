"""Move the temperature of `calibrate` into a model's weights, so that other tools apply it too."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from textprep.base.hub import ModelFiles
from textprep.errors import import_extra
from textprep.inference.model_folder import ONNX_FILE, ModelSpec, onnx_file, weight_files
from textprep.inference.predictor import load_weights

if TYPE_CHECKING:
    from textprep.model.classifier import Classifier


def load_folded(files: ModelFiles, spec: ModelSpec) -> tuple["Classifier", ModelSpec]:
    """Load the weights with the temperature in them, and return the spec that goes with those weights."""
    classifier = load_weights(files, spec)
    if not _can_fold(files, spec):
        return classifier, spec
    classifier.rescale_outputs(1 / spec.temperature, 0.0)
    return classifier, replace(spec, temperature=1.0)


def copied_files(files: ModelFiles) -> dict[str, Path]:
    """Return by name the files that a copy of the model takes over: its weights and their description."""
    others = filter(None, map(files.find, ["config.json", "model.safetensors.index.json"]))
    return {path.name: path for path in [*weight_files(files), *others]}


def write_folded(files: ModelFiles, spec: ModelSpec, folder: Path) -> ModelSpec:
    """Copy the weights and config.json with the temperature in them, and return the copy's spec."""
    sources = copied_files(files)
    if _can_fold(files, spec) and not onnx_file(files):
        classifier, spec = load_folded(files, spec)
        classifier.save(folder, {})
        sources = {"config.json": sources["config.json"]}
    for name, path in sources.items():
        shutil.copyfile(path, folder / name)
    if _can_fold(files, spec):
        _divide_logits(folder / ONNX_FILE, spec.temperature)
        spec = replace(spec, temperature=1.0)
    return spec


def _can_fold(files: ModelFiles, spec: ModelSpec) -> bool:
    """Tell whether there is a temperature to fold.

    Merged labels are divided by it after their outputs have been added up, which no weights can do. No other
    tool opens an n-gram model.
    """
    has_merged_labels = len(spec.places) > len(spec.task.labels)
    return spec.temperature != 1 and not has_merged_labels and not files.is_ngrams


def _divide_logits(path: Path, temperature: float) -> None:
    """End an ONNX graph with a division. Its quantized weights could not be scaled exactly."""
    onnx = import_extra("onnx", extra="onnx", purpose="Calibrating an export")
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    undivided, divisor = (f"{name}_{len(graph.node)}" for name in ("undivided_logits", "temperature"))
    for node in graph.node:
        node.output[:] = [undivided if name == "logits" else name for name in node.output]
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(temperature, np.float32), divisor))
    graph.node.append(onnx.helper.make_node("Div", [undivided, divisor], ["logits"]))
    onnx.save(model, path)
