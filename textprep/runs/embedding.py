"""Load a sentence encoder, and embed rows with its frozen weights."""

import numpy as np
import pyarrow as pa
import torch

from textprep.base.hub import ModelFiles
from textprep.base.locks import torch_state
from textprep.config.settings import AuditSettings, FitSettings
from textprep.data.sentence_files import SentenceFiles
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.devices import Hardware
from textprep.model.loading import load_classifier
from textprep.runs.choices import Choices
from textprep.tasks import Task


def sentence_encoder(
    files: ModelFiles, task: Task, settings: FitSettings | AuditSettings, hardware: Hardware
) -> Predictor:
    """Load a model for its embeddings. Its head is random, so its logits mean nothing."""
    stated = SentenceFiles.of(files)
    choices = Choices(settings)
    stated.check(files)
    choices.follow(stated)
    spec = ModelSpec(task, choices.preprocessor(files), None)
    with torch_state(), torch.random.fork_rng(devices=[]):
        model = load_classifier(files, len(task.labels), keep_head=False, sentence_pooling=stated.pooling)
    backend = TorchBackend(model.to(hardware.device).eval(), hardware)
    return Predictor(spec, backend, files, settings.eval_batch_size)


def embed(encoder: Predictor, rows: pa.RecordBatch, known: dict[tuple[str, int], np.ndarray]) -> np.ndarray:
    """Return the embeddings of tokenized rows, computing and adding to `known` those that it lacks."""
    keys = [(str(encoder.files), key) for key in rows["input_key"].to_pylist()]
    new = {key: row for row, key in enumerate(keys) if key not in known}
    if new:
        known.update(zip(new, encoder.embeddings(rows["input_ids"].take(list(new.values()))), strict=True))
    return np.stack([known[key] for key in keys])
