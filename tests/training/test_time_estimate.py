from types import SimpleNamespace

import pytest

from tests import tiny
from textprep.training import monitors
from textprep.training.events import Event, StopRequest


@pytest.fixture
def lines(monkeypatch, caplog):
    """Return what the display says of a fit of 600 steps, whose first takes a minute and each other 2 s."""
    caplog.set_level("INFO", "textprep")
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(monitors, "time", clock)

    def run(start=0, **options):
        display = monitors.ProgressDisplay(**options)
        display(Event("start", start, 600, {}, None, StopRequest()))
        for step in range(start + 1, start + 51):
            clock.now += 60 if step == start + 1 else 2
            display(Event("step", step, 600, {}, None, StopRequest()))
        display(Event("log", step, 600, {"loss": 1.0, "rows_per_second": 16.0}, None, StopRequest()))
        return caplog.messages

    return run


def test_the_time_is_told_once_and_then_with_each_line(lines):
    assert lines(further_fits=0.8) == [
        "This fit will take about 20 minutes more. With the fits that follow it, about 36 minutes.",
        "Step 50/600: loss 1.0000, 16 rows/s, about 18 minutes left",
    ]


def test_a_resumed_fit_counts_only_the_steps_that_are_left(lines):
    assert lines(start=476)[0] == "This fit will take about 4 minutes more."


def test_a_time_limit_ends_the_run(lines):
    assert lines(further_fits=4, time_limit=308)[0] == "This fit will take about 5 minutes more."


@pytest.mark.parametrize(("settings", "fits"), [({"dev_fraction": 0.2}, 1), ({"folds": 2}, 3)])
def test_a_real_run_says_whether_more_fits_follow(train, caplog, settings, fits):
    caplog.set_level("INFO", "textprep")
    train(method="fine-tune", max_steps=6, batch_size=8, quiet=False, **settings)
    estimates = [line for line in caplog.messages if "will take about" in line]
    assert len(estimates) == fits
    assert ("fits that follow" in estimates[0]) == (fits > 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"method": "few-shot", "max_steps": 6, "batch_size": 8}, {"method": "ngrams", "learning_rate": None}],
)
def test_no_fit_follows_if_no_row_can_be_held_out(train, caplog, settings):
    caplog.set_level("INFO", "textprep")
    texts = {"text": [text for text, _ in tiny.reviews(60)]}
    names = {"label": ["good", "bad"]}
    train(texts, label_descriptions=names, quiet=False, **settings)
    [estimate] = [line for line in caplog.messages if "will take about" in line]
    assert "fits that follow" not in estimate
