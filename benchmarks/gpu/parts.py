"""The process of one part. Each imports only what it needs, so a missing package fails only its users."""

import importlib
import json
import platform
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu.results import Journal


class Case(NamedTuple):
    batch_size: int
    tokens: int | None  # Of each row. None gives lengths like SST-2's.
    batches: int  # Training repeats these, so that no timed step meets a new shape.


CASES = {
    "32-short": Case(32, None, 20),
    "256-short": Case(256, None, 10),
    "32-long": Case(32, 256, 5),
    "256-long": Case(256, 256, 2),
}
MODULES = {"compiled": "training"}


@dataclass(frozen=True)
class Request:
    part: str
    device: str
    is_tiny: bool  # Whether this is a rehearsal, with tiny models and few steps.
    model: str | None
    data_dir: str | None
    cases: list[str]
    scratch: str  # A folder that all parts share.
    limit: float

    @property
    def journal(self) -> Journal:
        return Journal(Path(self.scratch, f"{self.part}.jsonl"))


def note_machine(request: Request) -> None:
    """Importing torch takes seconds, so only a process that needs it anyway calls this."""
    import torch

    from benchmarks.training import default_precision

    request.journal.write(
        None,
        device=torch.cuda.get_device_name() if request.device == "cuda" else "CPU",
        precision=default_precision(request.device),
        Python=platform.python_version(),
        torch=torch.__version__,
        transformers=metadata.version("transformers"),
    )


if __name__ == "__main__":
    request = Request(**json.loads(sys.argv[1]))
    importlib.import_module(f"benchmarks.gpu.{MODULES.get(request.part, request.part)}").run(request)
