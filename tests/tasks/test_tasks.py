import numpy as np
import pyarrow as pa
import pytest
import torch

import textprep as tp
from textprep.tasks import TASKS, task_class
from textprep.training.losses import row_losses

GENERATOR = np.random.default_rng(0)
LOGITS = (GENERATOR.normal(size=(50, 4)) * GENERATOR.choice([1, 40], (50, 1))).astype(np.float32)
SOFT = GENERATOR.dirichlet(np.ones(4), 50).astype(np.float32)
TARGETS = {
    "classification": [SOFT.argmax(1), SOFT],
    "multi-label": [SOFT > 0.3, SOFT],
    "regression": [2000 + 12 * SOFT[:, 0]],
}


@pytest.mark.parametrize("kind", [task.kind for task in TASKS])
def test_the_numpy_loss_is_torchs(kind):
    for targets in TARGETS[kind]:
        task = task_class(kind)(tuple("abcd"))
        if not task.has_classes:
            task = task.standardised(task.totals(targets), len(targets))
            assert (task.center, task.spread) == pytest.approx((targets.mean(), targets.std()), rel=1e-5)
        expected = row_losses(task)(torch.tensor(LOGITS).double(), torch.tensor(targets)).numpy()
        assert task.outcomes(LOGITS, targets).losses == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(("kind", "function"), [("classification", "softmax"), ("multi-label", "sigmoid")])
def test_probabilities_are_torchs(kind, function):
    answers = task_class(kind)(tuple("abcd")).answers(LOGITS).drop_columns("prediction")
    expected = getattr(torch.tensor(LOGITS), function)(*[1] * (function == "softmax"))
    assert set(answers.schema.types) == {pa.float32()}
    assert np.stack(answers.columns, axis=1) == pytest.approx(expected.numpy(), abs=1e-6)


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_each_row_gets_its_own_labels_even_if_it_has_none(rows):
    logits = LOGITS[:rows].copy()
    logits[-3:] = -1
    expected = [[label for label, logit in zip("abcd", row, strict=True) if logit > 0] for row in logits]
    assert task_class("multi-label")(tuple("abcd")).answers(logits)["prediction"].to_pylist() == expected


@pytest.mark.parametrize(
    ("kind", "labels"),
    [("classification", ["us", "US"]), ("classification", ["a"]), ("multi-label", []), ("regression", "ab")],
)
def test_labels_that_cannot_be_told_apart_or_do_not_fit(kind, labels):
    with pytest.raises(tp.TextprepError, match=kind.capitalize()):
        task_class(kind)(tuple(labels)).check_labels()


def test_another_tools_labels_that_differ_only_in_case_stay_apart():
    task = task_class("classification")(("us", "US"))
    assert [task.index("us"), task.index("US")] == [0, 1]


@pytest.mark.parametrize("row", [[7, -100], [0.5, float("nan")], [1, None], ["a", "b"], [0, 1, 0]])
def test_multi_label_targets_lie_between_0_and_1(row):
    task = task_class("multi-label")(("a", "b"))
    for good in ([0, 1], [True, False], [0.25, 1]):
        task.check_targets(pa.FixedSizeListArray.from_arrays(pa.array(good), 2))
    with pytest.raises(tp.TextprepError, match="zeros and ones"):
        task.check_targets(pa.FixedSizeListArray.from_arrays(pa.array(row), len(row)))
