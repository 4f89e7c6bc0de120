"""Mark the rows that a person should handle, and notice when there are far more of them than usual."""

import logging
from typing import Any

import numpy as np

from textprep.base.notices import row_logger
from textprep.errors import TextprepError
from textprep.inference.model_folder import ModelSpec
from textprep.tasks.recall import marked_rows

logger = logging.getLogger(__name__)
_row_logger = row_logger(__name__)

_WATCHED_SHARE = 0.05  # Without --abstain or --max-error, drift is measured as if --abstain had this value.
_FALSE_ALARM_CHANCE = 0.002
_MIN_EXCESS = 0.05


def threshold_for(spec: ModelSpec, max_error: float) -> float:
    """Return the least probability at which an answer is given. It is infinite if none can be."""
    spec.task.check_has_probabilities("--max-error")
    if spec.risk is None:
        raise TextprepError(
            "--max-error needs a calibrated model. Run textprep calibrate MODEL FILE --out FOLDER on "
            "labelled rows that the model has not learnt from, and then use that folder as the model. "
            "If you merge labels with --rename-labels, give that flag to calibrate too."
        )
    if spec.risk.is_agreement:
        _row_logger.info(
            "This model was calibrated on another model's answers, so --max-error limits how often the two "
            "disagree. Agreement is not accuracy."
        )
    place = spec.risk.cut(max_error)
    if place is None:
        logger.warning("Every row is marked as unsure. %s", spec.risk.why_none_is_answered(max_error))
        return np.inf
    return spec.risk.thresholds[place]


class UnsureRows:
    def __init__(self, spec: ModelSpec, *, abstain: float | None, max_error: float | None) -> None:
        if abstain:
            spec.check_can_abstain()
        self._spec = spec
        self._abstain = abstain
        self._max_error = max_error
        self._threshold = threshold_for(spec, max_error) if max_error else 0.0
        self._recalls = spec.risk.recalls if spec.risk else ()
        self._rows = 0
        self._unsure_rows = 0

    @property
    def has_rule(self) -> bool:
        """Whether any row can be marked: by a flag, or by a recall that the model promises."""
        return bool(self._max_error or self._abstain or self._recalls)

    def check_has_rule(self, flag: str) -> None:
        self._spec.task.check_has_probabilities(flag)
        if not self.has_rule:
            raise TextprepError(
                f"{flag} is for the rows that the model is unsure of. Add --max-error to say which those are."
            )

    def columns(self, logits: np.ndarray) -> dict[str, Any]:
        """Return `confidence` and `unsure`, if there is a rule. With several rules, any one marks a row."""
        spec = self._spec
        confidences = []
        marks = []
        if spec.risk and (self._max_error or self._recalls):
            probabilities = spec.task.answer_probabilities(spec.task.probabilities(logits.astype(np.float64)))
            confidences.append(spec.risk.confidence(probabilities))
            marks.append((probabilities < self._threshold) | marked_rows(self._recalls, spec.task, logits))
        if self._abstain:
            confidences.append(spec.confidence(logits))
            marks.append(confidences[-1] < self._abstain)
        self._rows += len(logits)
        if self._max_error or self._abstain:
            self._unsure_rows += int(marks[0 if self._max_error else -1].sum())
        elif spec.sureness:
            self._unsure_rows += int((spec.task.sureness(logits) < spec.sureness_at(_WATCHED_SHARE)).sum())
        return {"confidence": np.min(confidences, axis=0), "unsure": np.any(marks, axis=0)} if marks else {}

    def report_drift(self) -> None:
        """Warn if the model is unsure of a far greater share of these rows than of its held-out rows.

        The held-out rows were a sample too, so the test allows for their number as well as the file's.
        """
        expected, held_out_rows = self._expected_share()
        if not (self._rows and held_out_rows) or self._unsure_rows / self._rows < 2 * expected + _MIN_EXCESS:
            return
        from scipy.stats import betabinom  # Slow to import.

        shape = (expected * held_out_rows + 1, (1 - expected) * held_out_rows + 1)
        if betabinom.sf(self._unsure_rows - 1, self._rows, *shape) < _FALSE_ALARM_CHANCE:
            _row_logger.warning(
                f"The model is unsure of {self._unsure_rows / self._rows:.0%} of these rows, against "
                f"{expected:.0%} of its held-out rows, so the texts may have drifted: textprep select finds "
                "the rows that are most worth labelling."
            )

    def _expected_share(self) -> tuple[float, float]:
        """Return the share of the held-out rows that the first rule marks, and the number of those rows."""
        risk = self._spec.risk
        if self._max_error and risk:
            return 1 - risk.share_answered(self._max_error), risk.rows[-1]
        return self._abstain or _WATCHED_SHARE, len(self._spec.sureness)
