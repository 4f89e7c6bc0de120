import json
from collections import Counter

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, strategies as st
from sklearn.calibration import calibration_curve

from textprep.tasks import TASKS, Classification, MultiLabel, Regression
from textprep.tasks.intervals import paired_interval

EACH_TASK = pytest.mark.parametrize("kind", TASKS)


def two_models(kind, rows, seed=0):
    """The task, and the outcomes of two models that share most of their noise. The first is better."""
    generator = np.random.default_rng(seed)
    task = kind(("score",) if kind is Regression else ("a", "b", "c"))
    targets = {
        Classification: generator.choice(3, rows, p=[0.55, 0.3, 0.15]),
        MultiLabel: generator.random((rows, 3)) < [0.5, 0.3, 0.15],
        Regression: generator.integers(6, size=rows).astype(np.float32),
    }[kind]
    signal = task.as_matrix(targets) if kind is Regression else 2.5 * task.as_matrix(targets) - 1.25
    shared, first, second = generator.normal(size=(3, *signal.shape))
    return task, *(task.outcomes(signal + shared + own, targets) for own in (0.3 * first, 0.6 * second))


@EACH_TASK
@pytest.mark.parametrize("rows", [40, 300])
def test_intervals_cover_the_true_score_and_the_true_difference(kind, rows):
    task, first, second = two_models(kind, 100_000)
    true, other = task.score(first), task.score(second)
    generator, covered, trials = np.random.default_rng(1), Counter(), 400
    for _ in range(trials):
        drawn = generator.integers(100_000, size=rows)
        a, b = first.take(drawn), second.take(drawn)
        ours, theirs, effects = (
            task.score_with_intervals(a),
            task.score(b),
            (task.effects(a), task.effects(b)),
        )
        for name, (low, high) in ours["intervals"].items():
            covered[name] += low <= true[name] <= high
        for name in task.metrics:
            low, high = paired_interval(name, theirs[name] - ours[name], effects[1][name] - effects[0][name])
            covered[f"paired {name}"] += low <= other[name] - true[name] <= high
    without_interval = {"loss", "rmse"} if rows < 200 else set()
    assert set(task.metrics) - set(covered) == set(task.metrics) & without_interval
    most = 0.985 if rows > 100 else 1
    assert {
        name: count / trials for name, count in covered.items() if not 0.91 <= count / trials <= most
    } == {}


@EACH_TASK
def test_effects_are_what_leaving_a_row_out_does(kind):
    task, outcomes, _ = two_models(kind, 200)
    without = [task.score(outcomes.take(np.arange(200) != row)) for row in range(200)]
    for name, effects in task.effects(outcomes).items():
        exact = -np.array([scores[name] for scores in without])
        assert effects - effects.mean() == pytest.approx(exact - exact.mean(), abs=0.06 * np.ptp(exact)), name


@pytest.mark.parametrize(
    ("right", "rows"), [(13, 13), (0, 13), (12, 13), (1, 1), (550, 600), (99_999, 100_000)]
)
def test_accuracy_has_scipys_wilson_interval(right, rows):
    task = Classification(("a", "b"))
    outcomes = task.outcomes(np.tile([1.0, 0.0], (rows, 1)), (np.arange(rows) >= right).astype(int))
    expected = scipy.stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert task.score_with_intervals(outcomes)["intervals"]["accuracy"] == pytest.approx(list(expected))


@pytest.mark.parametrize("rows", [2, 3, 10, 500])
def test_a_difference_in_loss_has_scipys_paired_t_interval(rows):
    task, a, b = two_models(Classification, rows)
    effects = task.effects(b)["loss"] - task.effects(a)["loss"]
    ours, expected = paired_interval("loss", 0, effects), scipy.stats.ttest_rel(b.losses, a.losses)
    assert np.ptp(ours) == pytest.approx(np.ptp(expected.confidence_interval()), rel=3e-3)


def test_pearson_has_scipys_interval_where_the_tails_are_light():
    task, outcomes, _ = two_models(Regression, 300)
    expected = scipy.stats.pearsonr(outcomes.targets, outcomes.predicted).confidence_interval()
    assert task.score_with_intervals(outcomes)["intervals"]["pearson"] == pytest.approx(list(expected))


@pytest.mark.parametrize("wins", range(9))
def test_a_few_rows_won_are_noise_as_in_the_sign_test(wins):
    effects = (np.arange(1000) < wins) / 999
    is_noise = not wins or scipy.stats.binomtest(wins, wins).pvalue > 0.05
    assert (paired_interval("accuracy", wins / 1000, effects)[0] <= 0) == is_noise


@EACH_TASK
def test_thirteen_rows_all_right_leave_room_for_doubt(kind):
    task, outcomes, _ = two_models(kind, 13, seed=2)
    logits = task.logits_for(task.as_matrix(outcomes.targets))
    scores = task.score_with_intervals(task.outcomes(logits, outcomes.targets))
    for name in set(task.metrics) - {"loss", "rmse"}:
        low, high = scores["intervals"][name]
        assert (scores[name], high) == pytest.approx((1, 1))
        assert 0.5 < low < 0.99


@EACH_TASK
@given(st.integers(1, 6), st.integers(0, 999), st.sampled_from([-30, 0, 30]))
@pytest.mark.filterwarnings("error")
def test_any_few_rows_give_finite_intervals_around_their_scores(kind, rows, seed, logit):
    task, varied, _ = two_models(kind, rows, seed)
    constant = np.full((rows, len(task.labels)), logit, np.float32)
    for outcomes in (varied, task.outcomes(constant, varied.targets), varied.take(np.zeros(rows, int))):
        scores = json.loads(json.dumps(task.score_with_intervals(outcomes), allow_nan=False))
        assert all(low <= scores[name] <= high for name, (low, high) in scores["intervals"].items())
        assert task.metrics[0] in scores["intervals"]


@pytest.mark.parametrize("kind", [Classification, MultiLabel])
def test_reliability_is_scikit_learns_calibration_curve(kind):
    task, outcomes, _ = two_models(kind, 500)
    is_true = outcomes.targets if kind is MultiLabel else outcomes.targets == outcomes.predicted
    bins, answered, accuracies = task.reliability(outcomes)
    expected = calibration_curve(is_true.ravel(), outcomes.probabilities.ravel(), n_bins=10)
    assert (
        pytest.approx(np.array(expected)) == np.array([(one.share_true, one.probability) for one in bins]).T
    )
    assert (answered[-1], accuracies[-1]) == (1, task.score(outcomes)["accuracy"])
    sureness = np.abs(outcomes.probabilities.reshape(500, -1) - (kind is MultiLabel) / 2).min(axis=1)
    surer_half = outcomes.take(sureness > np.median(sureness))
    assert accuracies[answered.index(0.5)] == task.score(surer_half)["accuracy"]


def test_a_rare_class_all_right_proves_little():
    task, targets = Classification(("a", "b")), (np.arange(1000) < 3).astype(int)
    intervals = task.score_with_intervals(task.outcomes(task.as_matrix(targets), targets))["intervals"]
    assert intervals["macro_f1"][0] < 0.8 < 0.99 < intervals["accuracy"][0]


@pytest.mark.parametrize("rows", [20, 199, 200])
@pytest.mark.parametrize("metric", ["loss", "rmse"])
def test_a_loss_has_an_interval_only_where_that_holds_the_truth(metric, rows):
    generator = np.random.default_rng(0)

    def scores(count):
        if metric == "loss":  # A classifier that is right on 95% of its rows.
            task = Classification(("a", "b"))
            logits = np.stack([generator.normal(5.4, 3.3, count), np.zeros(count)], 1)
        else:  # Errors with heavier tails than a normal distribution has.
            task = Regression(("score",))
            logits = generator.laplace(size=(count, 1))
        return task.score_with_intervals(task.outcomes(logits, np.zeros(count, int)))

    if rows < 200:
        assert metric not in scores(rows)["intervals"]
    else:
        truth = scores(300_000)[metric]
        intervals = [scores(rows)["intervals"][metric] for _ in range(400)]
        assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.9
