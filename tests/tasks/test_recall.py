"""The promise of --min-recall, and the intervals of grouped rows, by simulation against known truths."""

import numpy as np
import pytest
from scipy.stats import binom

from textprep.tasks.binomial import Links
from textprep.tasks.classification import Classification
from textprep.tasks.intervals import share_interval
from textprep.tasks.recall import RecallPromise, marked_rows, recall_promises
from textprep.tasks.risk import RiskTable

DRAWS = 400
# A true rate of 5% goes beyond this number of broken promises once in a thousand times.
MAX_BROKEN = binom.ppf(0.999, DRAWS, 0.05)
TASK = Classification(("fraud", "billing", "login"))


@pytest.mark.parametrize(("rows", "least"), [(59, 0.95), (200, 0.95), (2000, 0.99), (50, 0.8)])
@pytest.mark.parametrize("linked_by", [None, "duplicates", "groups"])
def test_the_recall_is_missed_in_at_most_one_draw_of_twenty(rows, least, linked_by):
    generator = np.random.default_rng(0)
    numbers = np.repeat(np.arange(rows), 3 if linked_by else 1)
    links = Links(np.arange(len(numbers)), numbers) if linked_by == "groups" else Links(numbers)
    # The leanings are uniform, so a threshold is the true share of the rows that it misses.
    missed = np.array(
        [RecallPromise.of(0, least, generator.random(rows)[numbers], links).threshold for _ in range(DRAWS)]
    )
    assert (missed > 1 - least).sum() <= MAX_BROKEN
    allowed = np.flatnonzero(binom.cdf(np.arange(rows), rows, 1 - least) <= 0.05)[-1]
    assert missed.mean() > 0.85 * (allowed + 1) / (rows + 1), "It marks more rows than it must."


def test_both_promises_hold_together():
    generator = np.random.default_rng(0)

    def draw(rows):
        truth = generator.choice(3, rows, p=[0.1, 0.5, 0.4])
        return generator.normal(size=(rows, 3)) + np.eye(3)[truth] * [1.2, 2.2, 2.2], truth

    all_logits, all_truth = draw(30_000)
    all_probabilities, is_right = TASK.probabilities(all_logits), all_logits.argmax(1) == all_truth
    found = []
    for _ in range(DRAWS // 2):
        logits, truth = draw(1500)
        recalls = recall_promises({0: 0.9}, TASK, logits, truth, Links(np.arange(len(truth))))
        left = ~marked_rows(recalls, TASK, logits)
        risk = RiskTable.of(TASK.probabilities(logits).max(1)[left], (logits.argmax(1) != truth)[left])
        is_marked = (all_logits.argmax(1) != 0) & (all_probabilities[:, 0] >= recalls[0].threshold)
        cut = risk.cut(0.1)
        is_answered = ~is_marked & (all_probabilities.max(1) >= (2 if cut is None else risk.thresholds[cut]))
        error = (is_answered & ~is_right).sum() / max(is_answered.sum(), 1)
        found.append(((is_right | is_marked)[all_truth == 0].mean(), error, is_answered.mean()))
    recall, error, answered = np.array(found).T
    most = binom.ppf(0.999, DRAWS // 2, 0.05)
    assert is_right[all_truth == 0].mean() < 0.8
    assert (recall < 0.9).sum() <= most
    assert (error > 0.1).sum() <= most
    assert answered.mean() > 0.3


@pytest.mark.parametrize("count", [12, 60])
def test_the_interval_of_grouped_rows_holds_the_truth(count):
    generator = np.random.default_rng(0)
    misses = np.zeros(2)
    for _ in range(DRAWS):
        groups = np.repeat(np.arange(count), generator.integers(5, 40, count))
        is_right = generator.random(len(groups)) < generator.beta(3, 1, count)[groups]
        intervals = [share_interval(is_right, groups), share_interval(is_right, None)]
        misses += [not low <= 0.75 <= high for low, high in intervals]
    assert misses[0] <= MAX_BROKEN < misses[1] / 2
