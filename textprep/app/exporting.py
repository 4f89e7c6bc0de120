"""`export`: a trained model as ONNX."""

import logging
from pathlib import Path

from textprep.app.console import notices
from textprep.app.saved_model import SavedModel
from textprep.errors import TextprepError
from textprep.hub import read_config
from textprep.model.classifier import Classifier
from textprep.model.onnx import write_onnx
from textprep.storage import StrPath, atomic_path, write_json

logger = logging.getLogger(__name__)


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
        write_onnx(saved.model, draft, int8=int8)
        write_json(draft / "config.json", read_config(model))
        saved.save_preprocessing(draft)
    logger.info("Wrote %s.", out)
