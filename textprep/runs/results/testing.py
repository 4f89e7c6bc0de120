"""Predict the rows of `--test`, and score those that have a label and are new to the model."""

import logging
from typing import Any

from textprep.config.settings import PredictSettings
from textprep.frames.writing import write_frames
from textprep.inference.answers import Answers
from textprep.inference.predictor import Predictor
from textprep.inference.scorer import Scorer
from textprep.runs.folder import RunFolder
from textprep.runs.scored_rows import CheckedTest

logger = logging.getLogger(__name__)


def predict_test_rows(
    model: Predictor, test: CheckedTest, folder: RunFolder
) -> tuple[dict[str, Any], Answers | None]:
    """Write every row to predictions.csv. Return the scores, and the answers for the scored rows."""
    rows, seen = test
    scorer = Scorer(model.spec.task, rows.source) if seen else None
    with folder.writing(folder.predictions) as draft:
        count = write_frames(model.predict(rows.open(), PredictSettings(), scorer=scorer), draft)
    logger.info("The test predictions are in %s.", folder.predictions)
    if not (scorer and seen):
        return {"rows": count}, None
    answers = Answers.of_input(scorer.outcomes(), rows, "test").filter(seen.is_scored)
    return model.spec.task.score_with_intervals(answers.outcomes) | seen.entries, answers
