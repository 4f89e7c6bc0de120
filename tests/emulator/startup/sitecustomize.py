"""Python runs this file first in the emulator's environment. Hiding the devices leaves plain torch."""

import os
import traceback

try:
    import tests.startup.sitecustomize  # noqa: F401  (this file takes its place)

    if os.environ["CUDA_VISIBLE_DEVICES"]:
        from tests.emulator.runtime import install

        install()
except Exception:  # Python would go on without the devices, and the GPU tests would only be skipped.
    traceback.print_exc()
    os._exit(1)
