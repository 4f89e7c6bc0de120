"""Record the real torchdata's answers in torchdata_recording.json. It needs a folder of its own:

pip install --no-deps --target FOLDER torchdata==0.9.0
PYTHONPATH=FOLDER python -m tests.compat.record_torchdata
"""

import importlib
import json
import tempfile
from pathlib import Path

import torchdata.datapipes.iter
from torch.utils.data import IterDataPipe

from tests.compat import torchdata_scenarios as scenarios


def public_names():
    for name in ["", ".dataloader2", ".datapipes", ".datapipes.iter", ".datapipes.map", ".datapipes.utils"]:
        module = importlib.import_module(f"torchdata{name}")
        yield from (f"{module.__name__}.{name}" for name in module.__all__)


def main():
    with tempfile.TemporaryDirectory() as folder:
        pipes = torchdata.datapipes.iter
        answers = {name: scenarios.answers(name, pipes, Path(folder)) for name in scenarios.SCENARIOS}
    answers["names"] = list(public_names())
    answers["methods"] = sorted(
        name for name, make in IterDataPipe.functions.items() if "torchdata" in make.args[0].__module__
    )
    # One answer a line, so that a change is easy to read.
    blocks = [
        f'"{key}": [\n  ' + ",\n  ".join(map(json.dumps, rows)) + "\n]" for key, rows in answers.items()
    ]
    text = ",\n".join([f'"torchdata": "{torchdata.__version__}"', *blocks])
    Path(__file__).with_name("torchdata_recording.json").write_text("{\n" + text + "\n}\n")


if __name__ == "__main__":
    main()
