"""An emulator of CUDA devices, which runs GPU code with real numbers on torch's CPU build.

Tensors say that they are on `cuda`, but their memory is the host's. torch's own rules for devices, autocast
and loss scaling apply, so mixing devices fails as it does on a GPU. The emulator also counts the operators
that are launched, and the times that the host would wait for the device.

It has no real kernels, streams, NCCL, Triton or CUDA graphs. So it cannot show a race between streams, the
rounding of a real kernel, memory use or speed. It uses torch's C++ internals, and so needs the pinned torch.

This module builds the emulator, and gives the environment in which a new Python starts with it.
`devices.cpp` and `runtime.py` provide the devices, and `operators.cpp` and `kernels.py` the operators.
"""

import os
import re
import shutil
import subprocess
import sys
import zlib
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# Each card's compute capability. torch's builds for CUDA 13 have no kernels for a V100.
CARDS = {"H100": (9, 0), "T4": (7, 5), "V100": (7, 0)}
CARDS_VARIABLE = "EMULATED_CUDA_CARDS"
LIBRARY_VARIABLE = "EMULATED_CUDA_LIBRARY"


def obstacle():
    """Say why the emulator cannot run here, or return None if it can."""
    pinned = re.search(r"^torch==(\S+)", (ROOT / "constraints.txt").read_text(encoding="utf-8"), re.M)[1]
    installed = metadata.version("torch").partition("+")[0]
    if sys.platform != "linux":
        return "the CUDA emulator runs only on Linux"
    if not shutil.which("g++"):
        return "the CUDA emulator needs g++"
    if installed != pinned:
        return f"the CUDA emulator needs torch {pinned}, and this is {installed}"
    if (_torch_folder() / "lib/libtorch_cuda.so").exists():
        return "the CUDA emulator needs torch's CPU build, and this is a CUDA build"
    return None


def is_running():
    """Tell whether this process was started on the emulator."""
    return CARDS_VARIABLE in os.environ


def environment(*cards):
    """Return the variables that give a new Python, and each one that it starts, these cards."""
    folders = [str(HERE / "startup"), str(ROOT), os.getenv("PYTHONPATH")]
    return os.environ | {
        CARDS_VARIABLE: ",".join(cards),
        LIBRARY_VARIABLE: str(_built_library()),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(cards)))),
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
    }


def _built_library():
    """Compile the C++ part, unless that has been done for these sources and this torch."""
    torch = _torch_folder()
    sources = sorted(HERE.glob("*.cpp"))
    inputs = [*sources, HERE / "devices.h", torch / "version.py"]
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in inputs) + bytes(torch))
    library = ROOT / ".cache" / f"cuda-emulator-{checksum:08x}.so"
    library.parent.mkdir(exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            draft = library.with_suffix(".partial")
            options = ["-std=c++20", "-shared", "-fPIC", "-isystem", torch / "include", "-o", draft]
            linking = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]
            subprocess.run(["g++", *options, *sources, *linking], check=True)
            draft.rename(library)
    return library


def _torch_folder():
    return Path(find_spec("torch").origin).parent
