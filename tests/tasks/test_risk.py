"""The promise of --max-error, by simulation against error rates that are known exactly."""

import re

import numpy as np
import pytest
from scipy.stats import binom

from textprep.tasks.risk import RiskTable, clearly_over

# A row's rank is uniform from 0 to 1. Each model maps it to the chance that the row's answer is wrong.
MODELS = {
    "strong": lambda rank: 0.003 + 0.5 * (1 - rank) ** 9,
    "weak": lambda rank: 0.005 + 0.6 * (1 - rank) ** 2,
    "just over the limit everywhere": lambda rank: np.full_like(rank, 0.051),
    "worst where it is surest": lambda rank: 0.02 + 0.3 * rank**8,
}
DRAWS = 400
# A true rate of 5% goes beyond this number of broken promises once in a thousand times.
MAX_BROKEN = binom.ppf(0.999, DRAWS, 0.05)


def outcomes(model, rows, limit, *, copies=1, **known):
    """For each draw of the rows, return the true share answered, and the true error among those."""
    generator = np.random.default_rng(0)
    found = []
    for _ in range(DRAWS):
        ranks = generator.random(rows)
        is_wrong = generator.random(rows) < MODELS[model](ranks)
        numbers = {name: np.repeat(np.arange(rows), copies) for name in known}
        table = RiskTable.of(np.repeat(ranks, copies), np.repeat(is_wrong, copies), **numbers)
        cut = table.cut(limit)
        lowest = 1 if cut is None else table.thresholds[cut]
        found.append((1 - lowest, 0 if cut is None else MODELS[model](np.linspace(lowest, 1, 500)).mean()))
    return np.array(found).T


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize("model", MODELS)
def test_the_promise_is_broken_in_at_most_one_draw_of_twenty(model, rows):
    assert (outcomes(model, rows, 0.05)[1] > 0.05).sum() <= MAX_BROKEN


@pytest.mark.parametrize(("model", "least"), [("strong", 0.9), ("weak", 0.75)])
def test_it_answers_most_of_what_the_best_threshold_would(model, least):
    errors = MODELS[model](np.linspace(1, 0, 10_000))
    best = (errors.cumsum() / np.arange(1, 10_001) <= 0.05).mean()
    assert outcomes(model, 3000, 0.05)[0].mean() > least * best


@pytest.mark.parametrize("known", ["groups", "duplicates"])
def test_rows_that_err_together_are_not_independent_evidence(known):
    assert (outcomes("weak", 600, 0.05, copies=10)[1] > 0.05).sum() > MAX_BROKEN
    assert (outcomes("weak", 600, 0.05, copies=10, **{known: True})[1] > 0.05).sum() <= MAX_BROKEN


def test_a_common_mistake_is_not_hidden_by_counting_duplicates_once():
    rows = np.append(np.arange(2000), np.zeros(500, int))
    assert RiskTable.of(np.ones(2500), rows == 0, duplicates=rows).cut(0.05) is None


def test_the_test_is_the_exact_binomial_one():
    for wrong in range(5, 20):
        passes = RiskTable.of(np.ones(1000), np.arange(1000) < wrong).cut(0.02) is not None
        assert passes == (binom.cdf(wrong, 1000, 0.02) <= 0.05)


def test_with_too_few_rows_it_names_a_number_that_does():
    generator = np.random.default_rng(0)
    ranks = generator.random(80)
    table = RiskTable.of(ranks, generator.random(80) < MODELS["strong"](ranks))
    assert table.cut(0.02) is None
    advice = table.why_none_is_answered(0.02)
    needed = int(re.search(r"About ([\d,]+) independent rows", advice)[1].replace(",", ""))
    assert 149 < needed < 2000
    assert (outcomes("strong", needed, 0.02)[0] > 0).mean() > 0.4
    assert "better model" in RiskTable.of(ranks, np.ones(80, bool)).why_none_is_answered(0.02)


def test_classes_that_are_just_at_the_limit_are_seldom_named():
    generator = np.random.default_rng(0)
    rows = generator.integers(0, 400, 30)
    alarms = [clearly_over(0.05, generator.binomial(rows, 0.05), rows).any() for _ in range(2000)]
    assert 0.005 < np.mean(alarms) <= 0.05
    found = clearly_over(0.05, np.array([0, 1, 8, 0]), np.array([0, 2, 13, 500]))
    assert found.tolist() == [False, False, True, False]
