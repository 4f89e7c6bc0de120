"""`export`: a trained model as ONNX, or for sentence-transformers."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import pyarrow as pa

from textprep.base.hub import ModelFiles, read_object
from textprep.base.notices import notices
from textprep.base.storage import StrPath, write_json
from textprep.batching.padding import padded_inputs
from textprep.data.splits.history import History
from textprep.errors import TextprepError
from textprep.inference.folded_temperature import load_folded
from textprep.inference.model_folder import ONNX_FILE, WEIGHTS_FILE, ModelSpec, onnx_file
from textprep.inference.outputs import checked_folder
from textprep.model.classifier import Classifier
from textprep.model.onnx_export import write_onnx
from textprep.model.sentence_export import write_sentence_modules
from textprep.report.card import write_derived_card
from textprep.steps.lists import check_choice
from textprep.steps.ragged import Ragged

logger = logging.getLogger(__name__)

Format = Literal["onnx", "sentence-transformers"]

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
    "run `textprep calibrate` on it."
)
_ABOUT_SENTENCE_MODULES = (
    "This folder is an export of the model above for sentence-transformers. For texts of up to {:,} tokens, "
    "the embeddings from `SentenceTransformer(MODEL).encode(texts)` are the model's logits. The code at the "
    "top also covers longer texts, and any text step that the tokenizer cannot apply."
)


@notices()
def export(
    model: StrPath, out: StrPath, *, format: Format = "onnx", int8: bool = False, overwrite: bool = False
) -> None:
    """Write a trained model as ONNX, which runs without torch, or as modules of sentence-transformers.

    Args:
        model: A run's folder, a model's folder or a hub name.
        out: The folder for the weights, the tokenizer and the labels.
        format: `"onnx"` is for `predict`, `evaluate` and any host of ONNX. `"sentence-transformers"` is for a
            few-shot model, whose logits that library's `encode` then gives. A prefix becomes its default
            prompt.
        int8: Quantize an ONNX export. The model is then faster on a CPU, and slightly less exact.
        overwrite: Replace the model in `out` even if `export` did not write it, or if it was edited since.
    """
    check_choice("format", format, get_args(Format))
    files = ModelFiles.resolve(model)
    if onnx_file(files):
        raise TextprepError(f"{model} is an export itself. Give the folder that it was made from.")
    spec = ModelSpec.load(files)
    if format != "onnx":
        _check_suits_sentence_transformers(files, int8=int8)
    names = ["config.json", ONNX_FILE if format == "onnx" else WEIGHTS_FILE]
    folder = checked_folder(out, "export", [], files, names, overwrite=overwrite)
    history = History.of(files)
    classifier, spec = load_folded(files, spec)
    sections = {}
    if int8 and spec.risk:
        sections["Calibration"] = _ABOUT_LOST_CALIBRATION
        logger.info("An int8 model's answers differ a little, so calibrate the export again for --max-error.")
        spec = replace(spec, risk=None)
    with folder.writing(last="config.json") as draft:
        if format == "onnx":
            _write_graph(files, classifier, spec, draft, int8=int8)
            sections["ONNX export"] = _ABOUT_AN_EXPORT + (_ABOUT_INT8 if int8 else "")
        else:
            _write_modules(files, classifier, spec, draft)
            sections["Export"] = _ABOUT_SENTENCE_MODULES.format(spec.preprocessor.max_length)
        spec.save(draft)
        write_derived_card(files, draft, sections, spec)
    history.pass_on(folder.path)
    logger.info("Wrote %s.", out)


def _check_suits_sentence_transformers(files: ModelFiles, *, int8: bool) -> None:
    if int8:
        raise TextprepError("--int8 is for ONNX. Leave out either --int8 or --format.")
    if not files.has_sentence_head:
        other = "Only textprep runs n-grams." if files.is_ngrams else "transformers opens it as it is."
        raise TextprepError(
            f"--format sentence-transformers is for few-shot models, and {files} is not one. {other}"
        )


def _write_graph(
    files: ModelFiles, classifier: Classifier, spec: ModelSpec, folder: Path, *, int8: bool
) -> None:
    probe = None
    if int8:
        ids = Ragged.of(replace(spec.preprocessor, text_steps=())([pa.array(_PROBE_TEXTS)]), "export")
        probe = padded_inputs(ids, pad_id=spec.preprocessor.pad_id, separator_id=classifier.separator_id)
    write_onnx(classifier, folder / ONNX_FILE, int8_probe=probe)
    write_json(folder / "config.json", files.config)


def _write_modules(files: ModelFiles, classifier: Classifier, spec: ModelSpec, folder: Path) -> None:
    reading = spec.preprocessor
    write_sentence_modules(files, classifier, folder, max_length=reading.max_length, prefix=reading.prefix)
    labels = {name: files.config[name] for name in ("id2label", "label2id")}
    write_json(folder / "config.json", read_object(folder / "config.json") | labels)
