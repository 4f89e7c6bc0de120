"""The way from a loaded data set to a run, which `train` and each of a search's candidates take."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.utils.data import IterDataPipe

from textprep.config.settings import FitSettings, TrainSettings
from textprep.data.dataset import Dataset
from textprep.data.inputs import open_companion
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks, store
from textprep.frames.writing import write_frames
from textprep.inference.backend import batching_options
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.scorer import Scorer
from textprep.pipes import BatchFrames, FrameSource, ToTensors
from textprep.runs.context import RunContext
from textprep.runs.defaults import check_suits_data, with_defaults
from textprep.runs.label_names import with_label_names
from textprep.runs.results import Tester
from textprep.runs.run import TrainingData, run
from textprep.runs.scored import Scored
from textprep.training.events import Callback

logger = logging.getLogger(__name__)


def train_on(
    dataset: Dataset, settings: TrainSettings, context: RunContext, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    check_suits_data(settings, dataset.files, dataset.task, dataset.lengths.longest)
    columns, has_comma = dataset.columns, any("," in name for name in dataset.columns.labels)
    found = {
        "task": dataset.task.kind,
        "text_column": columns.text,
        "pair_column": columns.pair,
        "label_column": settings.label_column if has_comma else ",".join(columns.labels),
    }
    settings = with_defaults(settings, dataset).model_copy(update=found)
    rows, names = with_label_names(dataset) if settings.method == "few-shot" else (dataset.train, None)
    data = training_data(dataset, rows, settings, context)
    data = replace(data, test=tester(dataset, settings, context), label_names=names)
    return run(data, settings, context, callbacks)


def training_data(dataset: Dataset, rows: Blocks, settings: FitSettings, context: RunContext) -> TrainingData:
    batches = BatchFrames(
        FrameSource(rows),
        settings.batch_size,
        max_tokens=settings.max_tokens,
        budget="global",
        shuffle=True,
        seed=settings.seed,
    )
    return TrainingData(
        dataset.files,
        ModelSpec(dataset.task, dataset.preprocessor, dataset.columns),
        ToTensors(batches, dataset.preprocessor.pad_id),
        dev_graph(dataset, settings, context),
    )


def dev_graph(dataset: Dataset, settings: FitSettings, context: RunContext) -> IterDataPipe | None:
    if dataset.dev is None:
        return None
    options = batching_options(
        on_cpu=context.hardware.device.type == "cpu",
        batch_size=settings.eval_batch_size,
        longest_row=dataset.preprocessor.longest_row,
    )
    batches = BatchFrames(FrameSource(dataset.dev), rank=0, replicas=1, **options)
    return ToTensors(batches, dataset.preprocessor.pad_id)


def tester(dataset: Dataset, settings: TrainSettings, context: RunContext) -> Tester | None:
    if not settings.test:
        return None
    # Read now, so that a fault in the file shows before training and not after it.
    of_task = settings.model_copy(update={"task": dataset.task.kind})
    source = open_companion(settings.test, of_task, dataset.columns, want_label="optional")
    rows, folder = store(source.frames, folder=context.scratch), context.folder
    if not rows.count:
        raise TextprepError(f"{source.name} has no rows to predict.")
    if not source.columns.labels:
        logger.info("%s lacks the label column, so it will be predicted but not scored.", source.name)

    def test(model: Predictor) -> tuple[dict[str, Any], Scored | None]:
        scorer = Scorer(model.spec.task, source) if source.columns.labels else None
        with folder.writing(folder.predictions) as draft:
            count = write_frames(model.predict(replace(source, frames=rows.frames()), scorer), draft)
        logger.info("The test predictions are in %s.", folder.predictions)
        try:
            if scorer:
                outcomes = scorer.outcomes()
                return model.spec.task.score_with_intervals(outcomes), Scored.of_input(outcomes, source, rows)
        except TextprepError as problem:
            logger.warning("The test rows were predicted but not scored. %s", problem)
        return {"rows": count}, None

    return test
