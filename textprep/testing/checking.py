"""`check_step`, and the rules that it holds a step to.

Each rule is a function of a trial and some rows, so that it can be tried again on fewer rows.
"""

import importlib
import inspect
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from textprep.base.conversion import is_table
from textprep.errors import ColumnTypeError, TextprepError, listed
from textprep.steps.lists import check_choice
from textprep.testing import awkward, fresh
from textprep.testing.comparing import COLUMN, difference, shown, to_table
from textprep.testing.trial import BrokenRuleError, Trial, require

Rule = Callable[[Trial, pa.Table], None]

_MAX_SPLITS = 16
_MOST_ROWS_ALONE = 64
_MOST_ROWS_SHOWN = 20
_FRESH = "give the same result in a fresh process that meets the rows in another order"


def check_step(
    step: Callable[..., Any],
    sample: Any,
    *,
    keeps_nulls: bool = True,
    tolerance: float = 0,
    text_columns: Sequence[str] | None = None,
    libraries: Sequence[Literal["polars", "pandas"]] = (),
) -> None:
    """Assert that a step of your own is safe in any pipeline.

    A row's result must depend on that row alone: not on how the input is sliced, chunked, split or ordered,
    nor on earlier calls, nor on the process. The step must also leave its input unchanged, survive pickling,
    and accept empty input and some awkward rows that are added to the sample. An `AssertionError` names the
    first rule that the step breaks, and shows the smallest input that was found to break it.

    Args:
        step: A function that takes an Arrow column or frame. It may return a column, a frame, a batch of
            tensors, or a named tuple from one of textprep's steps. A step that needs an argument `rng`, as
            for `map_random`, gets an equal generator in each call, and is spared the rules on other rows.
        sample: A column or frame of at least two rows to try the step on.
        keeps_nulls: Whether the step must turn a null row into a null row. Pass `False` if it drops or fills
            nulls on purpose.
        tolerance: How far two numbers may differ and still count as equal.
        text_columns: The columns in which to try awkward texts, or `[]` for none. A column of tokens or
            ids gets an empty list. `None` takes those, and the string columns that have a space in some row,
            or else the one with the most text.
        libraries: The other libraries whose frames or columns the step must take too: `"polars"`, `"pandas"`
            or both.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if fresh.is_fresh_process():  # It is importing a module that calls this function as it loads.
        return
    rows = to_table(sample)
    if len(rows) < 2:
        raise TextprepError("check_step needs a sample of at least two rows, so that it can split them.")
    texts = awkward.find_text_columns(rows) if text_columns is None else list(text_columns)
    for name in texts:
        check_choice("Each of text_columns", name, awkward.string_columns(rows) + awkward.token_columns(rows))
    for library in libraries:
        check_choice("Each of libraries", library, ("polars", "pandas"))
    if is_random := _needs_a_generator(step):
        step = partial(_with_generator, step)
    trial = Trial(step, is_table(sample), tolerance)
    unused_step = fresh.Snapshot(step)  # Taken now, before a call can change any state that the step holds.
    hold = partial(_hold, trial, texts)

    hold(_repeats_itself, rows)
    trial.schema = trial.run("accept the sample", rows).schema
    hold(_ignores_the_layout, rows)
    if not is_random:  # A row's draws depend on how many came before them.
        hold(_ignores_other_rows, rows)
    hold(_accepts_no_rows, rows.slice(0, 0))
    added = [_null_row(rows)] if keeps_nulls else []
    for row in added:
        hold(_keeps_nulls, row)
    hold(_survives_pickling, rows)
    for library in libraries:
        hold(partial(_takes_library, library=library), rows)

    for kind, row in awkward.with_odd_texts(rows, texts):
        if not _refuses(trial, row):
            hold(partial(_accepts, what=kind), row)
            added.append(row)
    for name, row in awkward.with_one_null(rows):
        hold(partial(_accepts, what=f"a null in the column {name!r}"), row)
        added.append(row)
    more = pa.concat_tables([*added, rows])
    if not is_random:
        hold(_ignores_other_rows, more)
    _check_in_fresh_process(trial, unused_step, more)


def _needs_a_generator(step: Callable[..., Any]) -> bool:
    """Tell whether the step needs `rng` beside its rows, and refuse a step that needs anything else."""
    try:
        parameters = list(inspect.signature(step).parameters.values())[1:]
    except ValueError:  # Some compiled functions have no signature.
        return False
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    needed = [p.name for p in named if p.default is p.empty]
    if unbound := [name for name in needed if name != "rng"]:
        raise TextprepError(
            f"The step also needs {listed(unbound)}. Bind its options with functools.partial. If it is a "
            "step for map_random, name its generator `rng`, and check_step will supply one."
        )
    return bool(needed)


def _with_generator(step: Callable[..., Any], rows: Any) -> Any:
    return step(rows, rng=np.random.default_rng(0))


def _hold(trial: Trial, text_columns: Sequence[str], rule: Rule, rows: pa.Table) -> None:
    """Hold the step to a rule. If it breaks the rule, show that with as few rows as will do."""
    __tracebackhide__ = True
    faults: list[BrokenRuleError] = []

    def fails(rows: pa.Table) -> bool:
        try:
            rule(trial, rows)
        except BrokenRuleError as fault:
            if not faults or fault.is_like(faults[0]):
                faults.append(fault)
                return True
        return False

    if fails(rows):
        smallest = awkward.shrink(rows, text_columns, fails)
        raise _failure(str(faults[-1]), smallest) from faults[-1].__cause__


def _failure(message: str, rows: pa.Table) -> AssertionError:
    lines = [f"\n  {shown(row)}" for row in rows[:_MOST_ROWS_SHOWN].to_pylist()]
    count = "1 row" if len(rows) == 1 else f"{len(rows)} rows"
    return AssertionError(f"{message}\nThe smallest input found to fail has {count}.{''.join(lines)}")


def _accepts(trial: Trial, rows: pa.Table, what: str) -> None:
    trial.run(f"accept {what}", rows)


def _refuses(trial: Trial, row: pa.Table) -> bool:
    """Tell whether the step refuses a made-up text on purpose, as `encode_labels` refuses a new label."""
    try:
        trial.run("", row)
    except BrokenRuleError as fault:
        return isinstance(fault.__cause__, TextprepError) and not isinstance(fault.__cause__, ColumnTypeError)
    return False


def _repeats_itself(trial: Trial, rows: pa.Table) -> None:
    rule = "give the same result when called again"
    first = trial.run("accept the sample", rows)
    trial.same(rule, trial.run(rule, rows), first)


def _ignores_the_layout(trial: Trial, rows: pa.Table) -> None:
    sliced = trial.input(pa.concat_tables([rows[-1:], rows, rows[:1]]))[1:-1]
    chunked = pa.concat_tables([rows[:1], rows.slice(0, 0), rows[1:]])
    for layout, value in [
        ("sliced", sliced),
        ("chunked", chunked if trial.takes_frames else chunked[COLUMN]),
    ]:
        rule = f"give the same result for {layout} input"
        trial.same(rule, trial.run_on(rule, value), trial.run(rule, rows))


def _ignores_other_rows(trial: Trial, rows: pa.Table) -> None:
    count = len(rows)
    bounds = [*range(0, count, math.ceil(count / _MAX_SPLITS)), count]
    whole = trial.run("accept these rows together", rows)
    splits = [[0, cut, count] for cut in bounds[1:-1]]
    for cuts in [*splits, [*range(min(count, _MAX_SPLITS)), count]]:
        rule = f"give the same result for any split into frames (here after rows {cuts[1:-1]})"
        trial.same(rule, trial.run(rule, *(rows[start:stop] for start, stop in pairwise(cuts))), whole)

    backwards = [rows[start:stop] for start, stop in pairwise(bounds)][::-1]
    rule = "give the same result for rows in another order (here backwards)"
    trial.same(rule, trial.run(rule, pa.concat_tables(backwards)), trial.run(rule, *backwards))
    rule = "give the same result for repeated rows (here each comes twice)"
    trial.same(rule, trial.run(rule, pa.concat_tables([rows, rows])), pa.concat_tables([whole, whole]))


def _accepts_no_rows(trial: Trial, rows: pa.Table) -> None:
    rule = "accept empty input"
    trial.same(rule, trial.run(rule, rows), trial.schema.empty_table())


def _keeps_nulls(trial: Trial, row: pa.Table) -> None:
    rule = "keep a null row null (else pass keeps_nulls=False)"
    trial.same(rule, trial.run(rule, row), _null_row(trial.schema.empty_table()))


def _survives_pickling(trial: Trial, rows: pa.Table) -> None:
    rule = "survive pickling"
    try:
        copy = replace(trial, step=pickle.loads(pickle.dumps(trial.step)))
    except Exception as error:
        advice = "Define it at the top of a module, and bind its options with functools.partial."
        raise BrokenRuleError(rule, f", but: {error}. {advice}") from error
    trial.same(rule, copy.run(rule, rows), trial.run(rule, rows))


def _takes_library(trial: Trial, rows: pa.Table, library: str) -> None:
    rule = f"give the same result for input from {library}"
    frame = rows.to_pandas() if library == "pandas" else importlib.import_module(library).from_arrow(rows)
    if library == "pandas":
        frame.index = frame.index[::-1] + 1  # As after a filter and a sort, where a label is not a position.
    result = trial.run_on(rule, frame if trial.takes_frames else frame[COLUMN])
    require(rule, difference(result, trial.run(rule, rows), False, trial.tolerance))


def _check_in_fresh_process(trial: Trial, unused_step: fresh.Snapshot, rows: pa.Table) -> None:
    """Compare results with those of a new process, which has another hash seed and has seen no rows.

    Starting a process for each smaller input would be slow, so one process gets the rows one by one.
    """
    __tracebackhide__ = True
    alone = [rows.take([row]) for row in reversed(range(min(len(rows), _MOST_ROWS_ALONE)))]
    inputs = [*alone, rows]
    try:
        results = fresh.call(_run_each, unused_step, trial.takes_frames, trial.schema, inputs)
    except fresh.FreshProcessError as error:
        raise AssertionError(
            f"The step must load in a fresh process, but: {error}\n"
            "Define it in a module that can be imported, and bind its options with functools.partial."
        ) from None
    for given, result in sorted(zip(inputs, results, strict=True), key=lambda pair: pair[0].nbytes):
        if isinstance(result, str):
            raise _failure(result, given)
        if found := difference(result, trial.run(_FRESH, given), True, trial.tolerance):
            causes = "Look for hash(), the order of a set, or state that the step keeps between calls."
            raise _failure(f"The step must {_FRESH}. {found}\n{causes}", given)


def _run_each(
    step: Callable[[Any], Any], takes_frames: bool, schema: pa.Schema, inputs: list[pa.Table]
) -> list[pa.Table | str]:
    """Return the step's result for each input, or the message of the rule that it broke."""
    trial, results = Trial(step, takes_frames, schema=schema), []
    for rows in inputs:
        try:
            results.append(trial.run(_FRESH, rows))
        except BrokenRuleError as fault:
            results.append(str(fault))
    return results


def _null_row(rows: pa.Table) -> pa.Table:
    return rows.take(pa.nulls(1, pa.int64()))
