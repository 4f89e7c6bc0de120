"""The table of trials: live on a terminal, and a line for each change in a log."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from textprep.report.page import duration, number
from textprep.tuning.plan import SearchPlan
from textprep.tuning.trial import FINISHED, Listener, Trial, TrialEvent, described, shown

logger = logging.getLogger(__name__)

_COLOURS = {"running": "cyan", "complete": "green", "pruned": "yellow", "failed": "red"}
_LINES_AROUND_ROWS = 7
_WIDTH_IN_A_LOG = 200


@contextmanager
def displayed(plan: SearchPlan, stored: Callable[[], list[Trial]]) -> Iterator[list[Listener]]:
    """Yield the listeners that show a search, and print its whole table at the end."""
    if plan.settings.quiet:
        yield []
        return
    console, trials = Console(stderr=True), {trial.number: trial for trial in stored()}
    is_live = console.is_terminal and not console.is_dumb_terminal
    live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)

    def show(event: TrialEvent) -> None:
        trial = trials[event.trial.number] = event.trial
        if event.kind in FINISHED and plan.settings.storage:  # Other workers have moved on too.
            trials.update({one.number: one for one in stored() if one.place != trial.place})
        if event.kind == "failed":
            logger.warning("Trial %d failed. %s", trial.number, trial.reason)
        elif not is_live:
            _log(event, plan)
        if is_live:
            live.update(_table(plan, trials.values(), console.height - _LINES_AROUND_ROWS), refresh=True)

    try:
        if is_live:
            live.start()
        yield [show]
    finally:
        if is_live:
            live.stop()
        else:
            console.width = _WIDTH_IN_A_LOG
        if trials:
            console.print(_table(plan, trials.values(), len(trials)))


def _log(event: TrialEvent, plan: SearchPlan) -> None:
    trial, goal = event.trial, plan.goal
    if event.kind == "running":
        logger.info("Trial %d is running on %s: %s.", trial.number, trial.device, described(trial.params))
    elif event.kind == "evaluation":
        score = f"{goal.metric} {number(event.values[goal.metric])}"
        logger.info("Trial %d, step %d of %d: %s.", trial.number, trial.step, trial.total_steps, score)
    elif event.kind in FINISHED:
        logger.info("Trial %d is %s: %s %s.", trial.number, trial.status, goal.score, number(trial.score))


def _table(plan: SearchPlan, trials: Iterable[Trial], most_rows: int) -> Table:
    trials = list(trials)
    best = plan.goal.best(trials)
    total = "" if math.isinf(plan.total) else f" of {plan.total}"
    caption = f"{sum(trial.status in FINISHED for trial in trials)}{total} finished; * is the best"
    table = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left", padding=(0, 1, 0, 0))
    table.show_edge = table.pad_edge = False  # The default space then fits 80 columns.
    for name in ["trial", "status", plan.goal.score, "step", "time"]:
        table.add_column(Text(name), justify="left" if name == "status" else "right", no_wrap=True)
    for name in plan.space:
        table.add_column(name.replace("_", "\n"), justify="right", no_wrap=True, max_width=24)

    # On a short screen: those that run, the best, and then the latest.
    trials.sort(key=lambda trial: (trial.status != "running", trial is not best, -trial.number))
    for trial in sorted(trials[: max(most_rows, 1)], key=lambda trial: trial.number):
        table.add_row(
            f"{'* ' if trial is best else ''}{trial.number}",
            Text(trial.status, _COLOURS.get(trial.status, "")),
            number(trial.score),
            f"{trial.step}/{trial.total_steps}" if trial.total_steps else "",
            duration(trial.seconds),
            *(Text(shown(value)) for value in trial.params.values()),
            style="bold" if trial is best else None,
        )
    return table
