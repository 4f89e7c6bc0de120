"""`export`: a trained model as ONNX."""

import logging
from pathlib import Path

import pyarrow as pa

from textprep.app.console import notices
from textprep.app.saved_model import SavedModel
from textprep.errors import TextprepError
from textprep.hub import read_config
from textprep.model.classifier import Classifier
from textprep.model.onnx import write_onnx
from textprep.steps.lists import pad
from textprep.storage import StrPath, atomic_path, write_json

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


@notices()
def export(model: StrPath, out: StrPath, *, int8: bool = False) -> None:
    """Write a folder with `model.onnx` and its preprocessing, for `predict`, `evaluate` and other tools."""
    folder = Path(out).expanduser().absolute()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise TextprepError(f"{out} exists already. Choose another --out, or delete it.")
    saved = SavedModel.load(model)
    if not isinstance(saved.model, Classifier):
        raise TextprepError(f"{model} is an export itself. Give the folder that it was made from.")
    with atomic_path(folder) as draft:
        draft.mkdir()
        probe = pad(saved.encoder([pa.array(_PROBE_TEXTS)]), saved.encoder.pad_id) if int8 else None
        write_onnx(saved.model, draft, int8_probe=probe)
        write_json(draft / "config.json", read_config(model))
        saved.save_preprocessing(draft)
    logger.info("Wrote %s.", out)
