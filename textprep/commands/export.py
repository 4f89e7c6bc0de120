"""`export`: a trained model as ONNX."""

import logging
from dataclasses import replace

import pyarrow as pa

from textprep.base.hub import ModelFiles
from textprep.base.notices import notices
from textprep.base.storage import StrPath, write_json
from textprep.batching.padding import padded_inputs
from textprep.data.splits.history import History
from textprep.errors import TextprepError
from textprep.inference.model_folder import ONNX_FILE, ModelSpec, onnx_file
from textprep.inference.outputs import checked_folder
from textprep.inference.predictor import load_weights
from textprep.model.onnx_export import write_onnx
from textprep.report.card import write_derived_card
from textprep.steps.ragged import Ragged

logger = logging.getLogger(__name__)

# Quantizing needs to know which channels run large. Any text shows that, however unlike the user's.
_PROBE_TEXTS = [
    "The parcel arrived on 3 March, two days late, and nobody could tell me why.",
    "what a warm , clever and thoroughly enjoyable evening it turned out to be !",
    "Why was I charged $12.50 twice? Please cancel the second payment (ref. A-417).",
    "Heavy rain closed the northern road. Engineers expect to reopen it by Friday.",
    "Not good, I'm afraid: the battery is weak, the screen is dim and it costs too much.",
    "Le train part à huit heures. Der Zug fährt um acht. 火车八点出发。",
]
_ABOUT_AN_EXPORT = (
    "This folder is an ONNX export of the model above. It runs with `textprep.load_model` and ONNX Runtime, "
    "without torch, but transformers cannot load it. The graph takes padded `input_ids` and "
    "`attention_mask`, and `token_type_ids` if the model has token types. It gives `logits`."
)
_ABOUT_INT8 = (
    " Its weights are quantized to 8 bits. Any scores above were measured before that, so check the export "
    "with `textprep compare`."
)
_ABOUT_LOST_CALIBRATION = (
    "This folder was quantized after it was calibrated, so it promises no error rate. To use `--max-error`, "
    "run `textprep calibrate` on it. Only textprep applies the temperature in `textprep.json`."
)


@notices()
def export(model: StrPath, out: StrPath, *, int8: bool = False, overwrite: bool = False) -> None:
    """Write a trained model as ONNX, so that `predict`, `evaluate` and other tools can run it without torch.

    Args:
        model: A run's folder, a model's folder or a hub name.
        out: The folder for `model.onnx`, the tokenizer and the labels.
        int8: Quantize the weights. The model is then faster on a CPU, and slightly less exact.
        overwrite: Replace the model in `out` even if `export` did not write it, or if it was edited since.
    """
    files = ModelFiles.resolve(model)
    if onnx_file(files):
        raise TextprepError(f"{model} is an export itself. Give the folder that it was made from.")
    spec = ModelSpec.load(files)
    folder = checked_folder(out, "export", [], files, ["config.json", ONNX_FILE], overwrite=overwrite)
    history = History.of(files)
    classifier, probe = load_weights(files, spec), None
    sections = {"ONNX export": _ABOUT_AN_EXPORT + (_ABOUT_INT8 if int8 else "")}
    if int8 and spec.risk:
        sections["Calibration"] = _ABOUT_LOST_CALIBRATION
        logger.info("An int8 model's answers differ a little, so calibrate the export again for --max-error.")
        spec = replace(spec, risk=None)
    if int8:
        ids = Ragged.of(replace(spec.preprocessor, text_steps=())([pa.array(_PROBE_TEXTS)]), "export")
        probe = padded_inputs(ids, pad_id=spec.preprocessor.pad_id, separator_id=classifier.separator_id)
    with folder.writing(last="config.json") as draft:
        write_onnx(classifier, draft / ONNX_FILE, int8_probe=probe)
        write_json(draft / "config.json", files.config)
        spec.save(draft)
        spec.warn_of_other_tools()
        write_derived_card(files, draft, sections, task=spec.task, places=spec.places)
    history.pass_on(folder.path)
    logger.info("Wrote %s.", out)
