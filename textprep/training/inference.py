"""A model's outputs over batches, without gradients."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textprep.model.classifier import Runnable
from textprep.training.devices import Hardware
from textprep.training.ranks import Ranks


class Rows(NamedTuple):
    """A batch on the host, without the rows that only fill a static shape."""

    ids: np.ndarray
    mask: np.ndarray
    targets: Tensor

    @classmethod
    def of(cls, batch: Mapping[str, Tensor]) -> "Rows":
        real = slice(int(batch["row_mask"].sum()) if "row_mask" in batch else None)
        return cls(
            batch["input_ids"][real].numpy(), batch["attention_mask"][real].numpy(), batch["label"][real]
        )


class Outputs(NamedTuple):
    outputs: Tensor
    targets: Tensor


def outputs_of(
    model: Runnable, batches: Iterable[tuple[np.ndarray, np.ndarray]], hardware: Hardware
) -> list[Tensor]:
    """For each batch of ids and mask, its fp32 outputs on the CPU."""
    was_training, results = model.training, []
    model.eval()
    with torch.no_grad(), hardware.autocast():
        for inputs in hardware.deliver(model.pack(ids, mask) for ids, mask in batches):
            results.append(model(**inputs).float())
    model.train(was_training)
    return [result.cpu() for result in results]  # Only now, so that the host never waits between batches.


def labelled_outputs(
    model: Runnable, batches: Iterable[Mapping[str, Tensor]], hardware: Hardware, ranks: Ranks
) -> Outputs:
    """Every row's outputs and target, in the batches' order. The ranks take the batches in turn."""
    targets = []

    def own_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in map(Rows.of, islice(batches, ranks.rank, None, ranks.count)):
            targets.append(rows.targets)
            yield rows.ids, rows.mask

    outputs = outputs_of(model, own_batches(), hardware)
    by_rank = ranks.gather([(a.numpy(), b.numpy()) for a, b in zip(outputs, targets, strict=True)])
    in_order = [by_rank[n % ranks.count][n // ranks.count] for n in range(sum(map(len, by_rank)))]
    return Outputs(*(torch.from_numpy(np.concatenate(parts)) for parts in zip(*in_order, strict=True)))
