"""Score a model on the dev rows, which the ranks share."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.errors import TextprepError
from textprep.inference.answers import Answers
from textprep.inference.backend import run_in_windows
from textprep.inference.model_folder import ModelSpec
from textprep.inference.torch_backend import TorchBackend
from textprep.methods.graphs import batches_of, frames_of
from textprep.model.classifier import Classifier
from textprep.pipes.batch import batcher_of
from textprep.runs.run import Run
from textprep.steps.ragged import Ragged
from textprep.tasks import Outcomes
from textprep.training.loop import Evaluation

_MAX_LOGITS = 2**22
_OTHER_ROWS = "The dev graph gave different rows from those that it planned. Filter rows before batch_frames."


class Evaluator:
    def __init__(self, spec: ModelSpec, graph: IterDataPipe, run: Run) -> None:
        self._spec = spec
        self._graph = graph
        self._run = run
        order = []
        start = end = 0
        for step in batcher_of(graph).steps(Cursor()):
            if step.cursor.window_step == 1:
                start = end
                end += len(step.window)
            order.append(start + step.all_rows())
        self._rows = np.concatenate(order)  # In the order of the batches.
        self._keeps_logits = np.random.default_rng(0).permutation(end) < _MAX_LOGITS / len(spec.task.labels)

    def __call__(self, model: Classifier) -> Evaluation:
        """Rows come in input order, so that stored outcomes still fit after a resume in other batches."""
        task = self._spec.task
        ranks = self._run.ranks
        waiting = deque[tuple[np.ndarray, np.ndarray]]()  # The row numbers and targets of batches in flight.

        def own_batches() -> Iterator[Ragged]:
            end = 0
            for number, batch in enumerate(filter(len, batches_of(self._graph))):
                start = end
                end += len(batch)
                if end <= len(self._rows) and number % ranks.count == ranks.rank:
                    waiting.append((self._rows[start:end], batch.targets))
                    yield batch.ids
            if end != len(self._rows):
                raise TextprepError(_OTHER_ROWS)

        backend = TorchBackend(model, self._run.hardware)
        parts = []
        with np.errstate(all="ignore"):  # The loop reports a loss that is not finite.
            for logits, _ in run_in_windows(backend, own_batches(), self._spec.preprocessor.windows):
                rows, targets = waiting.popleft()
                parts.append((rows, task.outcomes(logits, targets), logits[self._keeps_logits[rows]]))
            all_parts = [part for own in ranks.gather(parts) for part in own]
            all_rows, outcomes, kept = zip(*all_parts, strict=True)
            rows = np.concatenate(all_rows)
            return Evaluation(
                task.tuned(Outcomes.join(outcomes).take(rows.argsort()))[1],
                np.concatenate(kept)[rows[self._keeps_logits[rows]].argsort()],
                np.flatnonzero(self._keeps_logits),
            )

    def answers(self, evaluation: Evaluation) -> Answers:
        frames = partial(frames_of, self._graph)
        targets = evaluation.outcomes.targets[evaluation.logit_rows]
        return Answers(evaluation.outcomes, frames, "dev", evaluation.logits, targets)
