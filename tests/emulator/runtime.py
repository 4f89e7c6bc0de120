"""Put the emulated devices behind `torch.cuda`. Only a process in the emulator's environment imports this."""

import ctypes
import os
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

from tests.emulator import CARDS, CARDS_VARIABLE, LIBRARY_VARIABLE

# torch asks only once whether it has CUDA, so the library must be there first.
library = ctypes.CDLL(os.environ[LIBRARY_VARIABLE], ctypes.RTLD_GLOBAL)

import torch  # noqa: E402

# What torch's builds for CUDA 13 have kernels for.
ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
_visible = [int(number) for number in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
_cards = [os.environ[CARDS_VARIABLE].split(",")[number] for number in _visible]
generators = tuple(torch.Generator() for _ in _cards)


def counts():
    """Return the launches and the waits of this process so far, over all its threads."""
    return Counter(launches=library.launch_count(), waits=library.wait_count())


def install():
    """Give this process its devices."""
    from tests.emulator import kernels

    for card in _cards:
        major, minor = CARDS[card]
        library.add_device(10 * major + minor)
    kernels.register()
    library.install_operators()
    torch.version.cuda = "13.0"
    for name, replacement in _REPLACEMENTS.items():
        setattr(torch.cuda, name, replacement)


def _index(device=None):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return library.get_device() if index is None else index


def _exchange_device(index):
    before = library.get_device()
    if index >= 0:
        library.set_device(index)
    return before


def _properties(device=None):
    card = _cards[_index(device)]
    major, minor = CARDS[card]
    return SimpleNamespace(
        name=f"emulated {card}",
        uuid=f"emulated-{_visible[_index(device)]}",
        major=major,
        minor=minor,
        total_memory=2**34,
        multi_processor_count=100,
    )


def _is_bf16_supported(including_emulation=True):
    return including_emulation or _properties().major >= 8


class _Stream(torch.Stream):
    """A stream with nothing to order, since every operator has finished when it returns."""

    def __new__(cls, device=None, **_):
        return super().__new__(cls, device=torch.device("cuda", _index(device)))

    def __init__(self, *_, **__):
        pass

    def record_event(self, event=None):
        return object()

    def wait_event(self, event):
        pass


_REPLACEMENTS = {
    # The devices.
    "_lazy_init": lambda: None,
    "is_available": lambda: True,
    "is_initialized": lambda: True,
    "device_count": lambda: len(_cards),
    "current_device": lambda: library.get_device(),
    "set_device": lambda device: library.set_device(_index(device)),
    "_exchange_device": _exchange_device,
    "_maybe_exchange_device": lambda index: _exchange_device(index),  # dynamo wants two distinct functions.
    "get_device_properties": _properties,
    "get_arch_list": lambda: ARCHITECTURES,
    "is_bf16_supported": _is_bf16_supported,
    # Random numbers.
    "default_generators": generators,
    "get_rng_state": lambda device="cuda": generators[_index(device)].get_state(),
    "set_rng_state": lambda state, device="cuda": generators[_index(device)].set_state(state),
    "manual_seed_all": lambda seed: [generator.manual_seed(seed) for generator in generators],
    # Streams and waiting.
    "Stream": _Stream,
    "current_stream": _Stream,
    "stream": lambda stream: nullcontext(),
    "is_current_stream_capturing": lambda: False,
    "synchronize": lambda device=None: library.synchronize(),
    "set_sync_debug_mode": lambda mode: library.forbid_waiting(mode == "error"),
    # Memory is not tracked.
    "max_memory_reserved": lambda device=None: 0,
    "empty_cache": lambda: None,
}
