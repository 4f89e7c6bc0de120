"""Predict the rows of `--test`, and score them if they have labels."""

import logging
from typing import Any

from textprep.config.settings import PredictSettings
from textprep.data.labelled import StoredInput
from textprep.errors import TextprepError
from textprep.frames.writing import write_frames
from textprep.inference.answers import Answers
from textprep.inference.predictor import Predictor
from textprep.inference.scorer import Scorer
from textprep.runs.folder import RunFolder

logger = logging.getLogger(__name__)


def predict_test_rows(
    model: Predictor, test: StoredInput, folder: RunFolder
) -> tuple[dict[str, Any], Answers | None]:
    """Write predictions.csv. Return the scores, and the answers for the rows that have a label."""
    scorer = Scorer(model.spec.task, test.source) if test.source.columns.labels else None
    with folder.writing(folder.predictions) as draft:
        count = write_frames(model.predict(test.open(), PredictSettings(), scorer=scorer), draft)
    logger.info("The test predictions are in %s.", folder.predictions)
    try:
        if scorer:
            outcomes = scorer.outcomes()
            return model.spec.task.score_with_intervals(outcomes), Answers.of_input(outcomes, test, "test")
    except TextprepError as problem:
        logger.warning("The test rows were predicted but not scored. %s", problem)
    return {"rows": count}, None
