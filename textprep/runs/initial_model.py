"""The model that a run starts from: its width, its head, its frozen layers and its compilation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from textprep.config.settings import DistillSettings, FitSettings
from textprep.errors import TextprepError
from textprep.hub import ModelFiles
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware
from textprep.model.loading import load_classifier
from textprep.model.packed import PackedClassifier
from textprep.model.padded import TransformersClassifier
from textprep.model.pruning import prune_feed_forward
from textprep.runs.defaults import head_to_keep, is_mean_pooled
from textprep.runs.graphs import GraphStats
from textprep.runs.probe import Probe
from textprep.runs.sample import Sample
from textprep.tasks import Outcomes, task_of_config

logger = logging.getLogger(__name__)

# Every shape is bounded, but there can be more of them than the 8 that torch allows by default.
_MOST_COMPILATIONS = 256
_PRUNING_TOKENS = 16_000


def initial_model(
    files: ModelFiles,
    spec: ModelSpec,
    settings: FitSettings,
    train: GraphStats,
    sample: Sample,
    label_names: Sample | None,
    hardware: Hardware,
) -> tuple[Classifier, Outcomes | None]:
    """With a head that was fitted on frozen embeddings, its cross-validated outcomes too."""
    task, mean_pooled = spec.task, is_mean_pooled(settings, files)
    kept_outputs, frozen = head_to_keep(settings, files, task), None
    if task_of_config(files.config):
        logger.info(
            "Keeping the model's head."
            if kept_outputs
            else "The labels or the method differ, so the head is new."
        )
    torch.default_generator.manual_seed(settings.seed)
    model = load_classifier(
        files,
        len(task.labels),
        keep_head=bool(kept_outputs),
        dropout=settings.dropout,
        separator_id=spec.preprocessor.separator_id,
        mean_pooled=mean_pooled,
    )

    def predictor() -> Predictor:
        return Predictor(spec, TorchBackend(model.to(hardware.device), hardware), settings.eval_batch_size)

    if isinstance(settings, DistillSettings) and settings.ffn_width:
        assert isinstance(model, PackedClassifier)
        rows = sample.first(tokens=_PRUNING_TOKENS, rows_a_label=1).ids
        prune_feed_forward(model.encoder, settings.ffn_width, lambda: predictor().logits(rows))
    if kept_outputs:
        for weight in model.output_layer.parameters():
            weight.data = weight.data[kept_outputs]
        model.rescale_outputs(1 / task.spread, -task.center / task.spread)
    elif mean_pooled:
        probe = Probe(predictor(), sample, label_names)
        model.output_layer.load_state_dict(probe.output_layer())
        frozen = probe.outcomes
    elif (bias := task.initial_bias(train.totals, train.rows)) is not None:
        model.output_layer.bias.data = torch.from_numpy(bias)
    if mean_pooled:  # Few rows would move only their own words, away from those words' neighbours.
        for table in (part for part in model.modules() if isinstance(part, torch.nn.Embedding)):
            table.requires_grad_(False)
    model.freeze(settings.freeze_layers)
    return model, frozen


@contextmanager
def compiled(
    model: Classifier, settings: FitSettings, device: torch.device, longest_row: int
) -> Iterator[None]:
    from torch._dynamo.exc import BackendCompilerFailed
    from torch._inductor.exc import GPUTooOldForTriton, TritonMissing

    if isinstance(model, TransformersClassifier) and settings.max_tokens:
        logger.warning(
            "--compile with --max-tokens on a padded encoder recompiles for each row count and width. "
            "Use --batch-size, which fixes the row count."
        )
    # A CUDA graph reuses its output memory, which would overwrite gradients that are still accumulating.
    graphs = device.type == "cuda" and settings.accumulation_steps == 1 and settings.keep != "all"
    model.compile_for(longest_row, mode="reduce-overhead" if graphs else None)
    try:
        with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILATIONS):
            yield
    except (BackendCompilerFailed, GPUTooOldForTriton, TritonMissing) as error:
        raise TextprepError(
            f"torch.compile failed: {getattr(error, 'inner_exception', error)}. It needs a C++ compiler, "
            "and on a GPU Triton and a card that Triton supports. Install them, or leave out --compile."
        ) from error
