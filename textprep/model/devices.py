"""Where and in what precision a model runs, and how batches get there."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map_only

from textprep.base.pools import ThreadPool
from textprep.config.topics import DeviceSettings
from textprep.errors import TextprepError
from textprep.model.gpus import usable_gpus, why_unusable, without_waiting

logger = logging.getLogger(__name__)

T = TypeVar("T")
# In a narrower model, products are too small a part of a step for bf16 to repay its casts on a CPU.
_MIN_BF16_WIDTH = 384
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    tf32: bool = False

    @classmethod
    def choose(cls, settings: DeviceSettings, *, local_rank: int = 0) -> Self:
        """Return the device and the precision that the settings ask for, or refuse with the cause."""
        device = _choose_device(settings.device, local_rank)
        precision = settings.precision
        if precision == "auto" and device.type == "cuda":
            precision = "bf16" if has_fast_bf16(device) else "fp16"
        return cls(device, "fp32" if precision == "auto" else precision, settings.tf32)

    def on_this_machine(self) -> Self:
        """Adapt a choice that was made on another machine. fp32 stands in where that choice does not fit."""
        device = torch.device(present_device(str(self.device)))
        lacks_bf16 = device.type == "cuda" and self.precision == "bf16" and not has_fast_bf16(device)
        return replace(self, device=device, precision="fp32") if device != self.device or lacks_bf16 else self

    def for_scoring(self) -> Self:
        """Return this hardware with the precision that a run is scored in.

        On a CPU a run is scored in fp32, as `evaluate` would score it, whatever it trains in.
        """
        return replace(self, precision="fp32") if self.device.type == "cpu" else self

    def fastest_training_precision(self, model_width: int) -> str:
        if self.device.type == "cuda":
            return "bf16" if has_fast_bf16(self.device) else "fp16"
        return "bf16" if has_fast_bf16(self.device) and model_width >= _MIN_BF16_WIDTH else "fp32"

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, _DTYPES[self.precision])

    @contextmanager
    def in_use(self, *, advice: str) -> Iterator[None]:
        """Apply our global settings, give the caller's back afterwards, and explain a lack of memory."""
        try:
            with ExitStack() as applied:
                if self.device.type == "cuda":
                    applied.enter_context(torch.cuda.device(self.device))
                    applied.enter_context(_tf32(self.tf32))
                    # Not cuDNN's attention, which plans anew for each shape: packed batches have many.
                    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
                    applied.enter_context(sdpa_kernel(kernels))
                yield
        except (RuntimeError, MemoryError) as error:
            phrases = ("out of memory", "can't allocate memory", "not enough memory")
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
                p in str(error) for p in phrases
            ):
                raise TextprepError(f"Out of memory on {self.device}. {advice}") from error
            raise

    def seed(self, seed: int) -> None:
        """Seed the generators that this device's dropout draws from, and no others."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def deliver(self, items: Iterable[T]) -> Generator[T, None, None]:
        """Yield the items with their tensors on the device.

        For a GPU they are made and copied while it computes.
        """
        if self.device.type != "cuda":
            for item in items if self.device.type == "cpu" else ahead(items):
                yield tree_map_only(Tensor, lambda tensor: tensor.to(self.device), item)
            return
        copies = torch.cuda.Stream(self.device)

        def copy(item: T) -> tuple[T, Any]:
            torch.cuda.set_device(self.device)  # A new thread starts on GPU 0, and would take memory there.
            with torch.cuda.stream(copies):
                moved = tree_map_only(Tensor, partial(without_waiting, device=self.device), item)
                return moved, copies.record_event()

        for item, copied in ahead(map(copy, items)):
            compute = torch.cuda.current_stream(self.device)
            compute.wait_event(copied)
            for leaf in tree_leaves(item):
                if isinstance(leaf, Tensor):
                    leaf.record_stream(compute)  # Else the next copy could reuse its memory too soon.
            yield item


def has_fast_bf16(device: torch.device) -> bool:
    """Tell whether the device has instructions for bf16 products. Emulating them is slow."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    flags = torch.cpu.get_capabilities()
    has_instructions = flags.get("avx512_bf16", False) or flags.get("amx_bf16", False)
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return device.type == "cpu" and bool(has_instructions and has_onednn)


def present_device(name: str) -> str:
    """Return the device for a model that was made for the device `name`, perhaps on another machine."""
    if name == "mps" and not torch.backends.mps.is_available():
        present = "cpu"
    elif name.startswith("cuda") and (torch.device(name).index or 0) not in (gpus := usable_gpus()):
        present = f"cuda:{gpus[0]}" if gpus else "cpu"
    else:
        return name
    logger.info("The model was made for %s, which this machine lacks, so it runs on %s.", name, present)
    return present


def _choose_device(name: str, local_rank: int) -> torch.device:
    if name == "mps" and not torch.backends.mps.is_available():
        raise TextprepError("torch finds no MPS device here. Use --device cpu.")
    if name != "auto" and not name.startswith("cuda"):
        return torch.device(name)
    gpus = usable_gpus()
    if name == "auto" and not gpus:
        if torch.cuda.device_count():
            logger.warning("textprep is using the CPU. %s", why_unusable(0))
        return torch.device("cpu")
    if name in ("auto", "cuda") and gpus:
        if local_rank >= len(gpus):
            raise TextprepError(
                f"This machine has more ranks than the {len(gpus)} GPUs that torch can use on it. Start one "
                "rank for each GPU, or use --device cpu."
            )
        return torch.device("cuda", gpus[local_rank])
    index = torch.device(name).index or 0
    if index not in gpus:
        raise TextprepError(f"Cannot use cuda:{index}. {why_unusable(index)} Or use --device cpu.")
    return torch.device("cuda", index)


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 matrix products inside the block.

    torch has an older and a newer switch, and raises once they disagree. So both are put back.
    """
    try:
        before = torch.get_float32_matmul_precision()
    except RuntimeError:  # The caller has chosen with the newer switch, and that choice stands.
        yield
        return
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    with ExitStack() as restore:
        for backend in backends:
            restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        restore.callback(torch.set_float32_matmul_precision, before)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.allow_tf32 = allowed
        yield


def ahead(items: Iterable[T], depth: int = 4) -> Iterator[T]:
    """Yield the same items, made in a thread up to `depth` items before they are wanted."""
    remaining, end = iter(items), object()
    pool = ThreadPool(1, "textprep-prefetch")
    try:
        pending: deque[Any] = deque(pool.submit(next, remaining, end) for _ in range(depth))
        while (item := pending.popleft().result()) is not end:
            pending.append(pool.submit(next, remaining, end))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
