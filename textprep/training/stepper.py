"""One update of the weights. Nothing in it makes the host wait for the device."""

from contextlib import nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from textprep.config.settings import FitSettings
from textprep.data.long_texts import TextWindows
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware
from textprep.model.pooling import mean_by_row
from textprep.steps.ragged import Ragged
from textprep.training.batch import TrainingBatch
from textprep.training.losses import RowLosses
from textprep.training.optimizer import Optimizer
from textprep.training.ranks import Ranks


class MicroBatch(NamedTuple):
    inputs: Any
    targets: Tensor
    weights: Tensor | None
    window_to_row: Tensor | None = None  # Where `inputs` holds the windows of long rows.


class Stepper:
    def __init__(
        self,
        model: Classifier,
        losses: RowLosses,
        settings: FitSettings,
        hardware: Hardware,
        ranks: Ranks,
        windows: TextWindows | None = None,
    ) -> None:
        self.model, self._losses, self._settings = model.to(hardware.device).train(), losses, settings
        self._hardware, self._ranks, self._windows = hardware, ranks, windows
        self.optimizer = Optimizer(model, settings, hardware, is_alone=ranks.count == 1)
        exact = torch.float32 if hardware.device.type == "mps" else torch.float64  # MPS has no doubles.
        self._loss_sum = torch.zeros((), dtype=exact, device=hardware.device)
        self._runner: nn.Module = model
        self._buckets_rebuilt = ranks.count == 1
        if ranks.count > 1:
            self._runner = DistributedDataParallel(model, find_unused_parameters=model.may_skip_weights)

    def split(self, batch: TrainingBatch) -> list[MicroBatch]:
        """Split this rank's part of a step into the pieces that gradients accumulate over.

        Each piece is packed on the host.
        """
        if not len(batch):  # A rank with no rows must still take part in averaging the gradients.
            targets = np.zeros((1, *batch.targets.shape[1:]), batch.targets.dtype)
            batch = TrainingBatch(
                Ragged(np.zeros(1, np.int64), np.ones(1, np.int64)), targets, np.zeros(1, np.float32)
            )
        size = -(-len(batch) // self._settings.accumulation_steps)
        starts = np.arange(len(batch)) % size == 0
        windows = self._windows if self._windows and self._windows.are_needed(batch.ids) else None
        if windows:  # A few long rows would else take many times a usual batch's memory.
            starts[1:] |= np.diff(batch.ids.offsets[:-1] // windows.span) > 0
        epoch = batch.cursor.epoch if batch.cursor else 0
        pieces = pairwise([*np.flatnonzero(starts), len(batch)])
        return [self._packed(batch.slice(*ends), windows, epoch) for ends in pieces]

    def _packed(self, rows: TrainingBatch, windows: TextWindows | None, epoch: int) -> MicroBatch:
        ids, counts = rows.ids, None
        if windows:  # A row that would not fit in a piece gives other windows in each epoch.
            tokens = min(windows.span, self._settings.max_tokens or windows.span)
            ids, counts = windows.split(ids, tokens=tokens, turn=epoch)
        return MicroBatch(
            self.model.pack(ids, for_training=True),
            torch.tensor(rows.targets),
            None if rows.weights is None else torch.tensor(rows.weights),
            None if counts is None else torch.from_numpy(np.arange(len(rows)).repeat(counts)),
        )

    def step(self, micro_batches: list[MicroBatch], *, step_rows: int, rate: float, seed: int) -> None:
        """Follow the gradient of the mean loss over the `step_rows` rows that all ranks have together."""
        if not self._buckets_rebuilt:
            # A dummy backward pass, so that DDP rebuilds its buckets before step 1. That changes the order
            # of the sums, which would make the first step after a resume differ from an unbroken run's.
            self._backward(micro_batches[:1], step_rows)
            self.model.zero_grad()
            self._buckets_rebuilt = True
        self._hardware.seed(seed)
        with self.optimizer.stepping(rate, accumulates=len(micro_batches) > 1):
            self._loss_sum += self._backward(micro_batches, step_rows)

    def take_loss(self) -> float:
        """Return the sum of this rank's row losses since the last call. This waits for the device."""
        total = self._loss_sum.item()
        self._loss_sum.zero_()
        return total

    def weights_are_finite(self) -> bool:
        sums = torch.stack([weight.detach().sum() for weight in self.optimizer.weights.values()])
        return bool(sums.isfinite().all())

    def _backward(self, micro_batches: list[MicroBatch], step_rows: int) -> Tensor:
        if self.model.static_width:
            torch.compiler.cudagraph_mark_step_begin()
        total = torch.zeros_like(self._loss_sum)
        for number, (inputs, targets, weights, window_to_row) in enumerate(micro_batches, 1):
            waits = isinstance(self._runner, DistributedDataParallel) and number < len(micro_batches)
            with self._runner.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with self._hardware.autocast():
                    logits = self._runner(inputs)
                if window_to_row is not None:
                    logits = mean_by_row(logits[: len(window_to_row)].float(), window_to_row, len(targets))
                losses = self._losses(logits[: len(targets)].float(), targets)
                loss = (losses if weights is None else losses * weights).sum()
                # DDP takes the mean over ranks, where we want the sum.
                self.optimizer.scaler.scale(loss * (self._ranks.count / step_rows)).backward()
            total += loss.detach()
        return total
