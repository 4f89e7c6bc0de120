"""Runs our own encoder, or one of transformers', on any device."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any

import torch

from textprep.base.locks import ProcessLock
from textprep.inference.backend import Batching, Outputs
from textprep.model.classifier import Classifier
from textprep.model.devices import Hardware
from textprep.steps.ragged import Ragged

_device_settings = ProcessLock()  # Those of a GPU belong to the process, so threads take turns.
_BATCHES_IN_FLIGHT = 16  # The host waits for a GPU only after this many.


class TorchBackend:
    batching: Batching = "similar lengths"

    def __init__(self, model: Classifier, hardware: Hardware) -> None:
        self._model, self._hardware = model, hardware
        self.on_cpu = hardware.device.type == "cpu"

    def __str__(self) -> str:
        return str(self._hardware)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the weights as CPU tensors, so that a machine without this device can load them."""
        return _unpickle, (self._model if self.on_cpu else _copy_on_cpu(self._model), self._hardware)

    def run(self, batches: Iterable[Ragged], *, embeddings: bool = False) -> Iterator[Outputs]:
        remaining = iter(batches)
        while group := list(islice(remaining, _BATCHES_IN_FLIGHT)):
            yield from self._run(group, embeddings)

    def _run(self, batches: list[Ragged], embeddings: bool) -> list[Outputs]:
        model, hardware, was_training = self._model, self._hardware, self._model.training
        try:
            if was_training:
                model.eval()
            with (
                nullcontext() if self.on_cpu else _device_settings(),
                hardware.in_use(advice="Lower --eval-batch-size."),
                torch.no_grad(),
                hardware.autocast(),
            ):
                results = [
                    model.logits_and_embeddings(inputs) if embeddings else [model(inputs)]
                    for inputs in hardware.deliver(map(model.pack, batches))
                ]
                return [Outputs(*(part.float().cpu().numpy() for part in parts)) for parts in results]
        finally:
            if was_training:
                model.train()


def _copy_on_cpu(model: Classifier) -> Classifier:
    """Copy the model without taking more of its device's memory."""
    copies: dict[int, Any] = {id(buffer): buffer.cpu() for buffer in model.buffers()}
    for weight in model.parameters():
        copies[id(weight)] = torch.nn.Parameter(weight.detach().cpu(), weight.requires_grad)
    return copy.deepcopy(model, copies)


def _unpickle(model: Classifier, hardware: Hardware) -> TorchBackend:
    hardware = hardware.on_this_machine()
    return TorchBackend(model.to(hardware.device), hardware)
