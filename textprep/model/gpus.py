"""Which of a machine's GPUs torch can compute on, and how a tensor gets to one."""

import re

import torch
from torch import Tensor


def usable_gpus() -> list[int]:
    """Return the numbers of the CUDA devices that torch can compute on. It takes no memory on them."""
    # `device_count` also counts cards whose driver is too old for this torch.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [index for index in range(count) if _has_kernels(index)]


def why_unusable(index: int) -> str:
    """Say why torch cannot compute on this CUDA device, and what would help."""
    if not torch.cuda.is_available():
        return (
            f"CUDA cannot start. Check that torch {torch.__version__} is a CUDA build, and that the driver "
            "is new enough for it."
        )
    if index >= (count := torch.cuda.device_count()):
        return f"The last CUDA device that torch sees is cuda:{count - 1}."
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}, whose "
        f"compute capability is {major}.{minor}. Install a build of torch that has them. For an old card, "
        "that is a build for an older CUDA."
    )


def without_waiting(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to a device. A GPU takes it from pinned memory, so the host goes on at once."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def _has_kernels(index: int) -> bool:
    """Tell whether this build of torch has code that the card can run.

    Machine code, such as sm_80, runs on later cards of the same major version. Portable code, such as
    compute_80, runs on all later cards. A suffix a, as in sm_90a, ties either kind to one version.
    """
    card = torch.cuda.get_device_capability(index)
    builds = re.findall(r"\b(sm|compute)_(\d+)(\d)([af]?)\b", " ".join(torch.cuda.get_arch_list()))
    for kind, major, minor, suffix in builds:
        built_for = int(major), int(minor)
        is_portable = kind == "compute" and not suffix
        if built_for == card or (
            built_for < card and suffix != "a" and (is_portable or int(major) == card[0])
        ):
            return True
    return not builds  # AMD's cards have other names, and torch is trusted to serve them.
