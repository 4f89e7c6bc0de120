import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from tests.splitting import dev_rows, read_and_split
from textprep.data.splits import dev_rows as choosing


@pytest.fixture(scope="module")
def held_out(tiny_model):
    def split(texts, classes, fraction=0.1, task="classification", **options):
        table = {"text": texts, "label": np.array(classes).astype(str)}
        prepared = read_and_split(table, model=tiny_model, dev_fraction=fraction, task=task, **options)
        return np.isin(range(len(texts)), dev_rows(prepared))

    return split


def test_the_split_is_stratified_and_seeded(held_out):
    texts, classes = [f"text {row}" for row in range(1000)], np.repeat([0, 1, 2], [900, 80, 20])
    dev = held_out(texts, classes)
    assert np.bincount(classes[dev]).tolist() == [90, 8, 2]
    assert (dev == held_out(texts, classes)).all()
    assert (dev != held_out(texts, classes, seed=1)).any()


@settings(max_examples=50)
@given(rows=st.lists(st.tuples(st.integers(0, 15), st.booleans()), min_size=3, max_size=60))
def test_duplicates_stay_on_one_side_and_every_class_is_trained(held_out, rows):
    rows = [*rows, (16, False), (17, False)]  # A file needs two classes.
    numbers = np.array([number for number, _ in rows])
    dev = held_out([f" TEXT {n}" if loud else f"text  {n}" for n, loud in rows], numbers % 3, fraction=0.4)
    assert not set(numbers[dev]) & set(numbers[~dev])
    assert set(numbers[~dev] % 3) == set(numbers % 3)


def test_a_large_file_is_split_from_a_bounded_sample(held_out, monkeypatch):
    monkeypatch.setattr(choosing, "MAX_DEV_ROWS", 50)
    monkeypatch.setattr(choosing, "SAMPLE_ROWS", 200)
    assert held_out([f"text {row}" for row in range(5000)], np.arange(5000) % 2).sum() == 50


@pytest.mark.parametrize("rows", [150, 3000], ids=["within the sample", "beyond it"])
def test_rows_that_are_linked_by_case_or_by_truncation_stay_together(held_out, monkeypatch, rows):
    monkeypatch.setattr(choosing, "MAX_DEV_ROWS", 100)
    monkeypatch.setattr(choosing, "SAMPLE_ROWS", 800)
    # A tenth of the texts have a copy in capitals, which is cut elsewhere, and that has a copy too.
    originals = [*range(rows), *range(rows), *range(0, rows, 10), *range(0, rows, 10)]
    texts = [f"{n:04} the film is a very warm film {end}" for end in "ab" for n in range(rows)]
    texts += [f"{n:04} THE FILM IS A VERY WARM FILM {end}" for end in "AC" for n in range(0, rows, 10)]
    originals = np.array(originals)
    dev = held_out(texts, originals % 2, max_length=9)
    assert not set(originals[dev]) & set(originals[~dev])
    assert dev.sum() == pytest.approx(min(0.1 * len(texts), 100), abs=4)


def test_rows_with_a_label_set_of_their_own_are_held_out_too(held_out):
    generator, labels = np.random.default_rng(0), tuple(f"l{number}" for number in range(200))
    cells = np.array(["|".join(generator.choice(labels, 3, replace=False)) for _ in range(10_000)])
    dev = held_out([f"text {row}" for row in range(10_000)], cells, task="multi-label")
    assert 990 <= dev.sum() <= 1010
    assert set("|".join(cells[~dev]).split("|")) == set(labels)
