"""One candidate, in its own process: it trains, runs the hooks, and reports to the search through a pipe."""

import faulthandler
import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import pyarrow as pa
import torch

from textprep.base.notices import notices
from textprep.errors import TextprepError
from textprep.inference.model_folder import ModelSpec
from textprep.inference.predictor import Predictor
from textprep.inference.torch_backend import TorchBackend
from textprep.model.heap import limit_kernel_caches
from textprep.runs.execute import execute
from textprep.runs.methods.evaluation import Evaluator
from textprep.runs.methods.graphs import dev_graph
from textprep.runs.recipe import Recipe
from textprep.runs.results.finish import SaveError
from textprep.runs.run import Run, open_run
from textprep.runs.split import Split
from textprep.training.events import Event

CRASH_FILE = "crash.txt"
_LONGEST_REASON, _LONGEST_TRACEBACK = 1000, 8000


@dataclass(frozen=True)
class Candidate:
    """What a hook is given."""

    number: int
    params: dict[str, Any]
    model: torch.nn.Module
    labels: Sequence[str]
    scores: dict[str, float]  # Before training there are none.
    _predictor: Predictor = field(repr=False)

    def outputs(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> torch.Tensor:
        """Return a logit for each text and each label."""
        columns = [texts] if pairs is None else [texts, pairs]
        ids = self._predictor.spec.preprocessor([pa.array(column, pa.large_string()) for column in columns])
        return torch.from_numpy(self._predictor.logits(ids))


Hook = Callable[[Candidate], object]


@dataclass(frozen=True)
class Assignment:
    number: int
    params: dict[str, Any]
    recipe: Recipe
    split: Split
    hooks: bytes  # By cloudpickle, which also carries lambdas, closures and a script's own functions.
    jobs: int


def run_candidate(pipe: Connection, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)  # A fork server still has the environment that it was started in.
    limit_kernel_caches()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The search gets Ctrl-C too, and ends this process.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.getLogger("textprep").addHandler(_Warnings(pipe))
    try:
        _train(pipe.recv(), pipe)
    except BaseException as error:
        trace = traceback.format_exc()[-_LONGEST_TRACEBACK:]
        pipe.send(("error", {"reason": _reason(error)[:_LONGEST_REASON], "traceback": trace}))
    else:
        pipe.send(("saved", {}))


@notices()
def _train(assignment: Assignment, pipe: Connection) -> None:
    settings = assignment.recipe.settings
    torch.set_num_threads(max(1, torch.get_num_threads() // assignment.jobs))
    with open_run(settings) as run, Path(settings.out, CRASH_FILE).open("w") as crash:
        faulthandler.enable(crash)
        try:
            execute(assignment.recipe, assignment.split, run, [_Reporter(assignment, run, pipe)])
        finally:
            faulthandler.disable()


class _Reporter:
    def __init__(self, assignment: Assignment, run: Run, pipe: Connection) -> None:
        self._assignment = assignment
        self._run = run
        self._pipe = pipe
        self._before, self._after = cloudpickle.loads(assignment.hooks)
        self._hook_scores: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        place = {"step": event.step, "total_steps": event.total_steps}
        if event.kind == "model" and self._before:
            self._run_hook(self._before, event.model.to(self._run.hardware.device), {})
        elif event.kind == "start":
            self._pipe.send(("progress", place))
        elif event.kind == "log":
            self._pipe.send(("progress", place | event.values))
        elif event.kind == "evaluation":
            self._ask_to_go_on("evaluation", place | event.values)
        elif event.kind == "end":
            metrics = event.values
            if self._after:
                weights = _checksum(event.model)
                self._run_hook(self._after, event.model, _numbers(metrics["dev"]))
                if _checksum(event.model) != weights:  # The saved model must score what the search says.
                    metrics["dev"] = self._rescored(
                        event.model, metrics["dev"], metrics["best"].get("threshold")
                    )
            scores = _numbers(metrics["dev"]) | self._hook_scores
            self._ask_to_go_on("result", {"scores": scores, "best_step": metrics["best"]["step"]})

    def _ask_to_go_on(self, kind: str, values: dict[str, Any]) -> None:
        """Wait for the search's answer. It ends this process if it prunes, or has a better model already."""
        self._pipe.send((kind, values))
        self._pipe.recv()

    def _rescored(self, model: Any, before: dict[str, Any], threshold: float | None) -> dict[str, Any]:
        recipe = self._assignment.recipe
        assert self._assignment.split.dev is not None
        dev = dev_graph(self._assignment.split.dev, recipe, self._run.hardware)
        spec = ModelSpec(replace(recipe.task, threshold=threshold), recipe.preprocessor, None)
        outcomes = Evaluator(spec, dev, self._run)(model).outcomes
        if not math.isfinite(outcomes.losses.sum()):
            raise TextprepError("The dev loss is not finite after the hook `after` changed the weights.")
        # In training a regression's loss is standardised.
        scale = before["loss"] / before["rmse"] ** 2 if before.get("rmse") else 1
        return recipe.task.score_with_intervals(outcomes._replace(losses=outcomes.losses * scale))

    def _run_hook(self, hook: Hook, model: Any, scores: dict[str, float]) -> None:
        assignment = self._assignment
        recipe = assignment.recipe
        spec = ModelSpec(recipe.task, recipe.preprocessor, recipe.columns)
        backend = TorchBackend(model, self._run.hardware)
        predictor = Predictor(spec, backend, recipe.start, recipe.settings.eval_batch_size)
        candidate = Candidate(
            assignment.number, assignment.params, model, spec.task.labels, scores, predictor
        )
        result = hook(candidate)
        sys.stdout.flush()  # This process is killed when its work is done.
        for name, value in result.items() if isinstance(result, Mapping) else ():
            if name in recipe.task.metrics:
                raise TextprepError(
                    f"A hook returned {name!r}, which is the name of a built-in score. Give the hook's "
                    "score another name."
                )
            if isinstance(value, str) or not math.isfinite(value):
                raise TextprepError(
                    f"A hook returned {value!r} for {name!r}. A score must be a finite number."
                )
            self._hook_scores[str(name)] = float(value)


class _Warnings(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(("warning", {"message": record.getMessage()}))


def _exit_with_parent() -> None:
    search = multiprocessing.parent_process()
    assert search is not None
    search.join()
    os._exit(1)


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "The trial's process was stopped by a signal."
    if isinstance(error, SaveError):
        return error.cause  # A trial cannot be resumed.
    return str(error) if isinstance(error, TextprepError) else f"{type(error).__name__}: {error}"


def _numbers(scores: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in scores.items() if isinstance(value, float)}


def _checksum(model: torch.nn.Module) -> list[int]:
    tensors = (tensor.cpu().contiguous().view(-1) for tensor in model.state_dict().values())
    return [zlib.crc32(tensor.view(torch.uint8).numpy().data) for tensor in tensors]
