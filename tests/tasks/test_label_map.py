import numpy as np
import pytest
from scipy.special import softmax

from textprep.tasks.classification import Classification
from textprep.tasks.label_map import DROPPED, LabelMap, common_task

NAMES = np.array(["bill", "card", "cash", "fee", "loan", "pin"])


def task(*labels):
    return Classification(tuple(map(str, labels)))


@pytest.mark.parametrize("seed", range(20))
def test_each_label_gets_the_probability_of_the_outputs_that_stand_for_it(seed):
    generator = np.random.default_rng(seed)
    own, others = generator.permutation(NAMES)[:5], generator.permutation(NAMES)
    merged = dict(zip(own[:2].tolist(), generator.choice(NAMES, 2).tolist(), strict=True))
    outputs = generator.normal(size=(3, 5))
    logits = LabelMap.of(task(*own)).renamed(merged).onto(task(*others)).logits(outputs)
    stands_for = np.array([[merged.get(name, name) == other for other in others] for name in own])
    assert softmax(logits, axis=1) == pytest.approx(softmax(outputs, axis=1) @ stands_for)


def test_labels_are_matched_whatever_their_case_and_order():
    mapped = LabelMap.of(task("Fee", "card", "pin")).onto(task("CARD", "cash", "fee"))
    assert mapped.places == (2, 0, DROPPED) and mapped.known == [0, 2]


def test_a_common_task_has_each_label_once():
    tasks = [task("fee", "card"), task("CARD", "pin"), task("pin", "cash")]
    assert common_task(tasks).labels == ("fee", "card", "pin", "cash")
