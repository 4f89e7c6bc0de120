"""The model that a run starts from: its head, its frozen layers and its compilation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from textprep.app.encoder import Encoder
from textprep.app.saved_model import load_model, stored_task
from textprep.config.settings import FitSettings
from textprep.errors import TextprepError
from textprep.frames.labels import Task, label_key
from textprep.model.classifier import Classifier
from textprep.model.padded import PaddedEncoder
from textprep.training.objective import standardise_output

logger = logging.getLogger(__name__)

# Every shape is bounded, but there can be more of them than the 8 that torch allows by default.
_MOST_COMPILATIONS = 256


def initial_model(task: Task, encoder: Encoder, settings: FitSettings) -> Classifier:
    before = stored_task(settings.model)
    outputs = _matching_outputs(before, task) if before else None
    if before:
        logger.info("Keeping the model's head." if outputs else "The labels differ, so the head is new.")
    torch.default_generator.manual_seed(settings.seed)
    model = load_model(settings.model, task, encoder, keep_head=bool(outputs), dropout=settings.dropout)
    if outputs:
        for weight in model.output_layer.parameters():
            weight.data = weight.data[outputs]
        if task.kind == "regression":
            standardise_output(model.output_layer, task)
    model.freeze(settings.freeze_layers)
    return model


@contextmanager
def compiled(
    model: Classifier, settings: FitSettings, device: torch.device, longest_row: int
) -> Iterator[None]:
    from torch._dynamo.exc import BackendCompilerFailed

    if isinstance(model, PaddedEncoder) and settings.max_tokens:
        logger.warning(
            "--compile with --max-tokens on a padded encoder recompiles for each row count and width. "
            "Use --batch-size, which fixes the row count."
        )
    # A CUDA graph reuses its output memory, which would overwrite gradients that are still accumulating.
    graphs = device.type == "cuda" and settings.accumulation_steps == 1
    model.compile_for(longest_row, mode="reduce-overhead" if graphs else None)
    try:
        with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILATIONS):
            yield
    except BackendCompilerFailed as error:
        raise TextprepError(
            f"torch.compile failed: {error.inner_exception}. It needs a C++ compiler, and on a GPU Triton. "
            "Install them, or leave out --compile."
        ) from error


def _matching_outputs(before: Task, task: Task) -> list[int] | None:
    """For each of our labels, the stored head's output for it, if the head has exactly our labels."""
    if before.kind != task.kind or len(before.labels) != len(task.labels):
        return None
    if task.kind == "regression":
        return [0]
    theirs, ours = (list(map(label_key, labels)) for labels in (before.labels, task.labels))
    return [theirs.index(key) for key in ours] if set(theirs) == set(ours) else None
