"""The two ways to make steps faster: a lower precision, and compiling."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from textprep.base.hub import ModelFiles
from textprep.config.settings import FitSettings
from textprep.errors import TextprepError
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware
from textprep.model.padded import TransformersClassifier
from textprep.training.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

# Every shape is bounded, but there can be more of them than the 8 that torch allows by default.
_MAX_COMPILATIONS = 256


def training_precision(
    settings: FitSettings, files: ModelFiles, hardware: Hardware, checkpoint: Checkpoint | None
) -> str:
    """Choose the precision to train in. Under `auto`, a resumed run keeps the one that it began with."""
    if settings.precision != "auto":
        return settings.precision
    width = next((files.config[name] for name in ("hidden_size", "dim") if name in files.config), 0)
    fastest = hardware.fastest_training_precision(width)
    if checkpoint is None:
        return fastest
    # Version 1 did not record it, and used what prediction uses.
    began_in = checkpoint.state.precision or hardware.precision
    if began_in not in (fastest, "fp32"):
        logger.warning(
            f"The run continues in {began_in}, the precision that it began with, which may be slow on this "
            f"device. To change the precision, add --precision {fastest}."
        )
    return began_in


@contextmanager
def compiled(
    model: Classifier, settings: FitSettings, device: torch.device, longest_row: int
) -> Iterator[None]:
    from torch._dynamo.exc import BackendCompilerFailed
    from torch._inductor.exc import GPUTooOldForTriton, TritonMissing

    if isinstance(model, TransformersClassifier) and settings.max_tokens:
        logger.warning(
            "--compile with --max-tokens is slow for this model, which pads its batches: torch recompiles "
            "the model for each row count and width. Use --batch-size instead, which keeps the row count "
            "constant."
        )
    # A CUDA graph reuses its output memory, which would overwrite gradients that are still accumulating.
    width = min(longest_row, settings.max_length or longest_row)  # Longer rows are read in windows.
    graphs = device.type == "cuda" and settings.accumulation_steps == 1 and longest_row == width
    model.compile_for(width, mode="reduce-overhead" if graphs else None)
    try:
        with torch._dynamo.config.patch(recompile_limit=_MAX_COMPILATIONS):
            yield
    except (BackendCompilerFailed, GPUTooOldForTriton, TritonMissing) as error:
        raise TextprepError(
            f"torch.compile failed: {getattr(error, 'inner_exception', error)}. Compiling needs a C++ "
            "compiler. On a GPU, it also needs Triton and a card that Triton supports. Install what is "
            "missing, or leave out --compile."
        ) from error
