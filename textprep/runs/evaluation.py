"""Score a model on the dev rows, which the ranks share."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from torch.utils.data import IterDataPipe

from textprep.batching.windows import Cursor
from textprep.errors import TextprepError
from textprep.inference.torch_backend import TorchBackend
from textprep.model.classifier import Classifier
from textprep.pipes.batch import batcher_of
from textprep.runs.context import RunContext
from textprep.runs.graphs import batches_of
from textprep.steps.ragged import Ragged
from textprep.tasks import Outcomes, Task


class Evaluator:
    def __init__(self, task: Task, graph: IterDataPipe, context: RunContext) -> None:
        self._task, self._graph, self._context = task, graph, context
        order, start, end = [], 0, 0
        for step in batcher_of(graph).steps(Cursor()):
            if step.cursor.window_step == 1:
                start, end = end, end + len(step.window)
            order.append(start + step.all_rows())
        self._input_order = np.concatenate(order).argsort()

    def __call__(self, model: Classifier) -> Outcomes:
        """In input order, so that stored outcomes still fit after a resume with another batch size."""
        ranks, targets = self._context.ranks, deque[np.ndarray]()

        def own_batches() -> Iterator[Ragged]:
            for number, batch in enumerate(filter(len, batches_of(self._graph))):
                if number % ranks.count == ranks.rank:
                    targets.append(batch.targets)
                    yield batch.ids

        outputs = TorchBackend(model, self._context.hardware).run(own_batches())
        with np.errstate(all="ignore"):  # The loop reports a loss that is not finite.
            by_rank = ranks.gather([self._task.outcomes(logits, targets.popleft()) for logits, _ in outputs])
        batches = range(sum(map(len, by_rank)))
        joined = Outcomes.join(by_rank[n % ranks.count][n // ranks.count] for n in batches)
        if len(joined.targets) != len(self._input_order):
            raise TextprepError(
                "The dev graph gave other rows than planned. Filter rows before batch_frames."
            )
        return Outcomes(*(column[self._input_order] for column in joined))
