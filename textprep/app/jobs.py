"""From a loaded data set and `train`'s settings to a run: its defaults, its graphs and its test file."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from textprep.app.dataset import Dataset
from textprep.app.inputs import open_companion
from textprep.app.predictor import Predictor, Scorer, evaluation_graph
from textprep.app.run import Job, Site, run
from textprep.app.saved_model import SavedModel
from textprep.config.settings import TrainSettings
from textprep.errors import TextprepError
from textprep.frames.blocks import store
from textprep.frames.writing import write_frames
from textprep.hub import model_folder
from textprep.pipes import BatchFrames, FrameSource, ToTensors
from textprep.training.events import Callback

logger = logging.getLogger(__name__)

_FEW_ROWS, _LONG_ROW = 2000, 128
# A new head needs a few hundred updates, and more with many classes, however few the rows.
_LEAST_STEPS, _STEPS_PER_CLASS = 300, 25


def train_on(
    dataset: Dataset, settings: TrainSettings, site: Site, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    settings = _resolved(settings, dataset)
    if settings.max_tokens and settings.max_tokens < dataset.longest_row:
        raise TextprepError(
            f"The longest row has {dataset.longest_row} tokens, over --max-tokens {settings.max_tokens}. "
            "Raise --max-tokens, or lower --max-length."
        )
    batches = BatchFrames(
        FrameSource(dataset.train),
        settings.batch_size,
        max_tokens=settings.max_tokens,
        budget="global",
        shuffle=True,
        seed=settings.seed,
    )
    train = ToTensors(batches, dataset.encoder.pad_id)
    dev = evaluation_graph(dataset.dev, dataset.encoder, settings, site.hardware) if dataset.dev else None
    test = tester(dataset, settings, site) if settings.test else None
    return run(
        Job(dataset.task, dataset.columns, dataset.encoder, train, dev, test), settings, site, callbacks
    )


def _resolved(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """The settings with every default filled in, and with paths that hold from any folder."""
    batch_size, mean_length = settings.batch_size, dataset.tokens / dataset.rows
    if batch_size is None and settings.max_tokens is None:
        batch_size = 16 if dataset.rows < _FEW_ROWS or mean_length > _LONG_ROW else 32
    num_epochs = settings.num_epochs
    if num_epochs is None and settings.max_steps is None:
        step_rows = settings.accumulation_steps * (batch_size or (settings.max_tokens or 0) / mean_length)
        wanted_steps = max(_LEAST_STEPS, _STEPS_PER_CLASS * len(dataset.task.labels))
        fewest = 3 if dataset.rows < 100_000 else 2 if dataset.rows < 500_000 else 1
        num_epochs = min(20, max(fewest, math.ceil(wanted_steps * step_rows / dataset.rows)))
    files = {
        split: [path if path == "-" else str(Path(path).expanduser().absolute()) for path in paths]
        for split in ("train", "dev", "test")
        if (paths := getattr(settings, split))
    }
    folder, labels = model_folder(settings.model), dataset.columns.labels
    return settings.model_copy(
        update={
            **files,
            "model": str(folder.resolve()) if folder else settings.model,
            "batch_size": batch_size,
            "num_epochs": num_epochs,
            "task": dataset.task.kind,
            "text_column": dataset.columns.text,
            "pair_column": dataset.columns.pair,
            "label_column": settings.label_column
            if any("," in name for name in labels)
            else ",".join(labels),
        }
    )


def tester(dataset: Dataset, settings: TrainSettings, site: Site) -> Callable[[SavedModel], dict[str, Any]]:
    # Read now, so that a fault in the file shows before training and not after it.
    source = open_companion(settings.test or [], settings, dataset.columns, want_label="optional")
    rows = store(source.frames, folder=site.scratch)
    if not rows.count:
        raise TextprepError(f"{source.name} has no rows to predict.")
    if not source.columns.labels:
        logger.info(
            "%s lacks the training file's label column: it will be predicted, not scored.", source.name
        )

    def test(saved: SavedModel) -> dict[str, Any]:
        scorer = Scorer(saved.task, source) if source.columns.labels else None
        frames = Predictor(saved, site.hardware, settings).predict(
            replace(source, frames=rows.frames()), scorer
        )
        with site.folder.writing(site.folder.predictions) as draft:
            count = write_frames(frames, draft)
        logger.info("The test predictions are in %s.", site.folder.predictions)
        try:
            return scorer.scores() if scorer else {"rows": count}
        except TextprepError as problem:
            logger.warning("The test rows were predicted but not scored. %s", problem)
            return {"rows": count}

    return test
