"""`evaluate`: a model's scores."""

import logging
from functools import partial
from typing import Any

from textprep.config.settings import EvaluateSettings
from textprep.data.inputs import open_data
from textprep.data.labelled import StoredInput
from textprep.inference.answers import Answers
from textprep.inference.model import Model, open_model
from textprep.notices import notices, only_warnings, warnings_so_far
from textprep.report.file import check_report_path, write_report_file
from textprep.report.run import render_run
from textprep.storage import StrPath

logger = logging.getLogger(__name__)


@notices()
def evaluate(
    model: StrPath | Model, data: Any, *, report: StrPath | None = None, **settings: Any
) -> dict[str, Any]:
    """A model's scores on a labelled file or table, with their 95% intervals.

    `report` names an HTML file to write. `text_steps` and `preprocess` are as in `load_model`.
    """
    only_warnings(bool(settings.get("quiet")))
    if report is not None:
        check_report_path(report)
    loaded = open_model(model, EvaluateSettings, settings)
    predictor = loaded.predictor
    task = predictor.spec.task
    source = open_data(data, loaded.options, want_label="required", like=predictor.spec.columns)
    source = loaded.checked_for_overlap(source)
    if report is None:
        return task.score_with_intervals(predictor.evaluate(source))

    rows = StoredInput.of(source)  # The mistakes are known only at the end, and the input may be a pipe.
    outcomes = predictor.evaluate(rows.open())
    answers = Answers.of_input(outcomes, rows, "evaluation")
    scores = task.score_with_intervals(outcomes)
    page = render_run(
        title=source.name,
        task=task,
        settings={"model": str(loaded.files), **loaded.options.model_dump(mode="json")},
        metrics={"evaluation": scores},
        metric=task.metrics[0],
        warnings=warnings_so_far(),
        outcomes=outcomes,
        examples=partial(answers.examples, tokenizer=predictor.spec.preprocessor.tokenizer),
    )
    write_report_file(report, page)
    logger.info("The report is %s.", report)
    return scores
