"""Gather what a run's report and its model's card show."""

from typing import Any

from textprep import hub
from textprep.inference.model_folder import ModelSpec
from textprep.notices import warnings_so_far
from textprep.report.card import render_card
from textprep.report.run import render_run
from textprep.runs.advice import comparison_metric
from textprep.runs.context import RunContext
from textprep.runs.folder import RunFolder
from textprep.runs.scored import Scored
from textprep.training.loop import Loop


def write_report(
    context: RunContext, spec: ModelSpec, loop: Loop, metrics: dict[str, Any], splits: dict[str, Scored]
) -> None:
    folder, settings, train = context.folder, loop.settings, metrics["train"]
    metric, split = comparison_metric(spec.task, settings), "test" if "test" in splits else "dev"
    _write_card(folder, spec, loop, metrics, metric)
    first_epoch = train["steps"] / loop.plan.epoch_steps[0]
    page = render_run(
        title=settings.title or folder.path.resolve().name,
        task=spec.task,
        settings=settings.model_dump(mode="json"),
        metrics=metrics,
        metric=metric,
        warnings=warnings_so_far(),
        outcomes=splits[split].outcomes if splits else None,
        examples=lambda rows: splits[split].examples(rows, spec.preprocessor.tokenizer),
        history=loop.progress.history,
        epochs=first_epoch if first_epoch < 1 else train["rows"] / train["distinct_rows"],
    )
    folder.write_text(folder.report, page)


def _write_card(folder: RunFolder, spec: ModelSpec, loop: Loop, metrics: dict[str, Any], metric: str) -> None:
    if not folder.may_write_card():
        return
    start, preprocessor = loop.settings.model, spec.preprocessor
    card = render_card(
        title=loop.settings.title,
        base_model=None if hub.model_folder(start) else start.partition("@")[0],
        task=spec.task,
        metrics=metrics,
        metric=metric,
        text_steps=preprocessor.text_steps,
        mean_pooled=loop.stepper.model.has_sentence_head,
        max_length=preprocessor.max_length,
        keep=preprocessor.keep,
        has_pairs=bool(spec.columns and spec.columns.pair),
        needs_preprocess=spec.needs_preprocess,
    )
    folder.write_text(folder.card, card)
