"""Training beside Trainer. Each row has a process, whose peak memory and first step are its own.

Importing and compiling take longer than measuring, so the rows do them all at once, and are timed in turn.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks.gpu.parts import CASES, Request, note_machine
from benchmarks.gpu.results import UNFINISHED
from benchmarks.harness import prepare_together

TRAINER, EAGER, COMPILED = "Trainer", "textprep", "textprep --compile"
# In passes over a case's batches. torch compiles a shape, then records its CUDA graph, then replays it.
WARM_PASSES, TIMED_PASSES = {TRAINER: 1, EAGER: 1, COMPILED: 3}, 3
# The profiler's names for what keeps a device busy.
BUSY = {"cuda": {"kernel", "gpu_memcpy", "gpu_memset"}, "cpu": {"cpu_op"}}


def run(request: Request) -> None:
    contenders = [COMPILED] if request.part == "compiled" else [TRAINER, EAGER]
    jobs = {}
    for case in request.cases:
        for contender in contenders:
            name = f"{case}, {contender}"
            request.journal.write(name, error=UNFINISHED, peer=f"{case}, {TRAINER}")
            jobs[name] = partial(measure, request, name, case, contender)
    # What is left after the slowest compilation must suffice to time the others.
    failures = prepare_together(jobs, prepare_seconds=0.8 * request.limit, turn_seconds=request.limit / 4)
    for name, error in failures.items():
        request.journal.write(name, error=error)


def measure(
    request: Request, name: str, case: str, contender: str, wait_for_turn: Callable[[], None]
) -> None:
    with request.journal.row(name):
        import torch

        from benchmarks import training

        device, write = request.device, partial(request.journal.write, name)
        note_machine(request)  # This also starts CUDA, off the clock.
        batch_size, tokens, batches = CASES[case]
        batches = 1 if request.is_tiny else batches
        warm = WARM_PASSES[contender] * batches
        timed, steps = warm + TIMED_PASSES * batches, warm + (TIMED_PASSES + 1) * batches
        one_pass = training.make_rows(batch_size * batches, tokens)
        rows = {column: values * (steps // batches) for column, values in one_pass.items()}
        setup = training.Setup(
            model_for(request), device, training.default_precision(device), batch_size, steps
        )
        activity = getattr(torch.profiler.ProfilerActivity, device.upper())
        can_profile = activity in torch.profiler.supported_activities()  # An emulated GPU has no kernels.
        profiler = torch.profiler.profile(activities=[activity]) if can_profile else None
        times: dict[int, float] = {}

        def after_step(step: int) -> None:
            if step not in (1, warm, timed, steps):
                return
            times[step] = training.clock(device)
            if step == 1:
                write(first_step_seconds=times[1] - times[0])
            if step == warm and contender == COMPILED:
                wait_for_turn()
            if step == warm:
                times[warm] = training.clock(device)
            elif step == timed:
                speed = batch_size * (timed - warm) / (times[timed] - times[warm])
                write(rows_per_second=speed, peak_megabytes=training.peak_megabytes(device))
                if profiler:
                    profiler.start()  # Last, since it slows the host, and may go on doing so once stopped.
            elif step == steps and profiler:
                profiler.stop()
                trace = Path(request.scratch, f"{name}.json")
                profiler.export_chrome_trace(str(trace))
                pass_seconds = (times[timed] - times[warm]) / TIMED_PASSES
                write(idle_share=idle_share(json.loads(trace.read_bytes()), device, pass_seconds))

        train = loaded(contender)
        if contender != COMPILED:
            wait_for_turn()
        times[0] = training.clock(device)
        train(setup, rows, after_step)


def loaded(contender: str) -> Callable[..., None]:
    """The contender's function, with the imports done that it would otherwise do on the clock."""
    import torch._dynamo  # noqa: F401  (every optimizer imports it)

    from benchmarks import training

    if contender == TRAINER:
        from transformers import RobertaForSequenceClassification, Trainer  # noqa: F401

        return partial(training.trainer, sampling="sequential")
    from textprep import fit  # noqa: F401

    return partial(training.ours, shuffle=False, compile=contender == COMPILED)


def model_for(request: Request) -> Path:
    """The first process that asks saves the model for all."""
    from filelock import FileLock

    from benchmarks.training import BASE, TINY, save_model

    folder, draft = Path(request.scratch, "random-model"), Path(request.scratch, "random-model-draft")
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            save_model(draft, TINY if request.is_tiny else BASE)
            draft.rename(folder)
    return folder


def idle_share(trace: dict, device: str, seconds: float) -> float:
    """The share of `seconds`, which the traced steps take without the profiler, that no kernel fills."""
    events = [event for event in trace["traceEvents"] if event.get("cat") in BUSY[device]]
    if not events:
        raise RuntimeError("The profiler saw no kernels, so there is no idle share. The other figures hold.")
    busy_microseconds = covered((event["ts"], event["ts"] + event["dur"]) for event in events)
    return max(0.0, 1 - busy_microseconds / 1e6 / seconds)


def covered(intervals: Iterable[tuple[float, float]]) -> float:
    """The length of the intervals' union: work on two streams at once counts once."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(intervals):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
