"""--group-column and --time-column."""

import datetime

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import textprep as tp
from tests.splitting import dev_rows, read_and_split
from tests.systems import needs_time_zones
from textprep.data.splits import dev_rows as choosing


def table(rows=None, **columns):
    rows = rows or len(next(iter(columns.values())))
    return {"text": [f"film {n}" for n in range(rows)], "kind": ["ab"[n % 2] for n in range(rows)], **columns}


@pytest.fixture
def load(tiny_model):
    def run(data, **options):
        flags = {
            f"{role}_column": name for role, name in [("group", "user"), ("time", "day")] if name in data
        }
        return read_and_split(data, model=tiny_model, **flags | options)

    return run


def test_groups_stay_whole_and_follow_the_seed(load, caplog):
    users = np.arange(400) // 4
    dataset = load(table(user=users))
    dev = dev_rows(dataset)
    assert len(dev) == 40 == np.isin(users, users[dev]).sum()
    assert dev == dev_rows(load(table(user=users))) != dev_rows(load(table(user=users), seed=1))
    assert dataset.recipe.columns.labels == ("kind",) and "WARNING" not in caplog.text


@settings(max_examples=25)
@given(rows=st.lists(st.tuples(st.integers(0, 12), st.integers(0, 60)), min_size=8, max_size=40))
def test_a_text_on_both_sides_is_counted(load, caplog, rows):
    caplog.clear()
    users, texts = np.array([*rows, (13, 0), (14, 1)]).T
    dev = np.isin(range(len(users)), dev_rows(load(table(user=users, text=[f"film {n}" for n in texts]))))
    assert dev.any() and not dev.all() and not set(users[dev]) & set(users[~dev])
    shared = np.isin(texts[dev], texts[~dev]).sum()
    assert (
        f"{shared} of the {dev.sum()} dev rows are also" in caplog.text
        if shared
        else "are also" not in caplog.text
    )


def test_groups_that_share_a_text_go_together(load, caplog):
    texts = np.array([f"film {n // 2}" for n in range(1, 201)])
    texts[3::4] = [f"own {n}" for n in range(50)]
    dev = dev_rows(load(table(user=np.arange(200) // 2, text=texts)))
    assert 16 <= len(dev) <= 24 and np.isin(texts, texts[dev]).sum() == len(dev)
    assert "are also" not in caplog.text


def test_empty_cells_a_giant_group_and_a_class_in_one_group(load, caplog):
    assert len(dev_rows(load(table(user=["giant"] * 160 + [None, " "] * 20)))) == 20
    assert "40 rows with an empty --group-column" in caplog.text
    assert dev_rows(load(table(user=["giant"] * 60 + ["large"] * 40))) == list(range(60, 100))
    assert "holds out 40 of 100 rows, not about 10" in caplog.text
    with pytest.raises(tp.TextprepError, match="in the same group"):
        load(table(user=["one"] * 20))
    rare = table(user=np.arange(12) // 2, kind=[*"ababababab", "c", "c"])
    assert all(10 not in dev_rows(load(rare, seed=seed, dev_fraction=0.5)) for seed in range(5))


DAYS = [datetime.datetime(2023, 12, 1) + datetime.timedelta(days=n * 7 % 40 // 2 * 3) for n in range(40)]


@pytest.mark.parametrize(
    "form",
    [
        lambda day: day,
        lambda day: day.date(),
        pytest.param(lambda day: day.replace(tzinfo=datetime.UTC), marks=needs_time_zones),
        lambda day: day.isoformat() + "+02:00",
        lambda day: f"{day.year}/{day.month}/{day.day} 09:30",
        lambda day: day.toordinal() - 738860,
        lambda day: str(day.toordinal() / 8),
    ],
)
def test_the_newest_rows_are_held_out(load, form):
    dataset = load(table(day=[form(day) for day in DAYS]), dev_fraction=0.11)
    assert dev_rows(dataset) == [n for n, day in enumerate(DAYS) if day >= sorted(DAYS)[-4]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("01/02/2024", "row 4: the time '01/02/2024' is ambiguous.*ISO"),
        ("2024-02-30", "row 4: the time '2024-02-30' is ambiguous or not valid"),
        ("", "row 4: the time is empty"),
        ("5", "row 4: the time '5' is a number, but the table, row 1 has a date"),
        ("2024-01-03 10:00Z", "row 4: .* with a time zone"),
        ("2024-01-02", "Every row has the same time"),
    ],
)
def test_a_doubtful_time_is_refused(load, cell, message):
    with pytest.raises(tp.TextprepError, match=message):
        load(table(day=["2024-01-02"] * 3 + [cell]))


def test_a_class_that_only_new_rows_have(load, caplog):
    caplog.set_level("INFO")
    load(table(day=list(range(20)), kind=[*"ab" * 9, "c", "c"]))
    assert "Only dev rows have the labels 'c'" in caplog.text


def test_both_hold_out_the_groups_that_began_last(load):
    users = [*np.arange(36) // 4, 9, 9, 9, 9, 0]
    assert dev_rows(load(table(user=users, day=list(range(41))))) == [36, 37, 38, 39]


def test_a_large_file_is_split_from_a_bounded_sample(load, monkeypatch):
    monkeypatch.setattr(choosing, "MAX_DEV_ROWS", 20)
    monkeypatch.setattr(choosing, "SAMPLE_ROWS", 80)
    users = np.maximum(np.arange(1000) // 2, 200)
    dev = dev_rows(load(table(user=users)))
    assert len(dev) == 20 == np.isin(users, users[dev]).sum()
    assert dev_rows(load(table(user=users, day=np.arange(1000)))) == list(range(980, 1000))


def test_without_dev_rows_the_folds_still_keep_groups_whole(load):
    split = load(table(user=np.arange(40) // 4), dev_fraction=0).split
    assert split.dev is None
    folds = split.sample.folds.numbers
    assert len(set(zip(split.sample.rows["group"].to_pylist(), folds, strict=True))) == 10
    assert len(set(folds)) == 5


def test_a_dev_file_is_checked(load, caplog):
    data, dev = table(user=[1, 1, 2, 2], day=[1, 2, 3, 4]), table(user=[2, 3, 4], day=[3, 4, 5])
    load(data, dev=dev, include_seen=True)
    assert (
        "1 of the 3 dev rows are in a group" in caplog.text
        and "2 of the 3 dev rows are not newer" in caplog.text
    )
    with pytest.raises(tp.TextprepError, match="dev rows are checked against --group-column"):
        load(data, dev=table(3))


def test_a_run_with_both(train):
    data = table(user=np.arange(40) // 2, day=np.arange(40) % 20 // 2)
    metrics = train(
        data, test=table(4), group_column="user", time_column="day", max_steps=2, include_seen=True
    )
    assert (metrics["dev"]["rows"], metrics["test"]["rows"]) == (4, 4)
