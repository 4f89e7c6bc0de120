"""What every plan must satisfy, whatever its options."""

import numpy as np
from hypothesis import given, settings, strategies as st

from textprep.batching.lengths import too_long
from textprep.batching.plan import plan_batches

LONGEST = 60
quick = settings(max_examples=60, deadline=None)


@st.composite
def tables(draw):
    shape = draw(st.integers(0, 200)), draw(st.integers(1, 3))
    longest = draw(st.sampled_from([0, 3, 20, LONGEST]))
    return np.random.default_rng(draw(st.integers(0, 999))).integers(0, longest + 1, shape)


@st.composite
def all_options(draw):
    batch_size, max_tokens = st.integers(1, 40), st.integers(64, 2000)
    limits = st.one_of(
        st.fixed_dictionaries({"batch_size": batch_size}),
        st.fixed_dictionaries({"max_tokens": max_tokens}, optional={"batch_size": batch_size}),
    )
    return draw(limits) | {
        "replicas": draw(st.integers(1, 5)),
        "seed": draw(st.none() | st.integers(0, 9) | st.tuples(st.integers(0, 9), st.integers(0, 9))),
        "buckets": draw(st.sampled_from([None, "sorted", "geometric", 8, 16, 32, 64, [5, 17, LONGEST]])),
        "max_length": draw(st.none() | st.integers(1, LONGEST)),
        "row_multiple": draw(st.sampled_from([1, 3, 8])),
        "static": draw(st.booleans()),
        "budget": draw(st.sampled_from(["device", "global"])),
    }


def as_lists(batches):
    return [batch.tolist() for batch in batches]


@quick
@given(tables(), all_options())
def test_every_row_is_planned_once_or_reported_and_comes_back_in_order(lengths, options):
    plan = plan_batches(lengths, **options)
    over = [max(row) > (options["max_length"] or LONGEST) for row in lengths.tolist()]
    kept = [row for row, is_over in enumerate(over) if not is_over]
    planned = [row for batch in as_lists(plan) for row in batch]

    assert all(batch.dtype == np.int64 for batch in plan)
    assert sorted(planned) == kept
    assert plan.restore_order(planned) == kept
    assert plan.dropped.tolist() == [row for row, is_over in enumerate(over) if is_over]
    assert too_long(lengths, options["max_length"]).tolist() == over


@quick
@given(tables(), all_options())
def test_shapes_hold_their_rows_and_stay_within_the_budget(lengths, options):
    plan = plan_batches(lengths, **options)
    for batch, (rows, widths) in zip(plan, plan.shapes, strict=True):
        assert (lengths[batch] <= widths).all()
        assert rows >= len(batch) if options["static"] else rows == len(batch)
        assert rows <= options.get("batch_size", np.inf)
        assert rows * max(widths) <= options.get("max_tokens", np.inf)
        if isinstance(options["buckets"], int):
            assert all(width % options["buckets"] == 0 for width in widths)
        elif options["buckets"] in (None, "sorted") and not options["static"]:
            assert list(widths) == lengths[batch].max(axis=0, initial=0).tolist()
    if options["static"]:
        assert len(set(plan.shapes)) <= 1


@quick
@given(tables(), all_options())
def test_replicas_take_equal_steps_and_idle_only_when_rows_run_out(lengths, options):
    plan = plan_batches(lengths, **options | {"budget": "device"})
    sizes = [len(batch) for batch in plan]
    assert len(plan) % options["replicas"] == 0
    assert 0 not in sizes or (max(sizes) == 1 and sizes.count(0) < options["replicas"])


@quick
@given(tables(), all_options())
def test_a_global_budget_deals_out_the_batches_of_one_replica(lengths, options):
    replicas = options["replicas"]
    parts = plan_batches(lengths, **options | {"budget": "global"})
    whole = plan_batches(lengths, **options | {"budget": "device", "replicas": 1})
    steps = [parts[start : start + replicas] for start in range(0, len(parts), replicas)]

    assert as_lists(np.concatenate(step) for step in steps) == as_lists(whole)
    for step in steps:
        assert len(step) == replicas
        assert np.ptp([len(part) for part in step]) <= options["row_multiple"]


@quick
@given(tables(), all_options())
def test_the_same_options_give_the_same_plan_and_leave_the_input_alone(lengths, options):
    lengths.flags.writeable = False
    first, second = plan_batches(lengths, **options), plan_batches(lengths.tolist(), **options)
    assert as_lists(first) == as_lists(second)
    assert first.shapes == second.shapes
