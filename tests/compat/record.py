"""Record the real torchtext's answers in recording.json. It needs a Python 3.11 environment of its own:

pip install torch==2.3.1 torchtext==0.18.0 "numpy<2" huggingface_hub
python tests/compat/record.py
"""

import json
import tempfile
from pathlib import Path

import scenarios
import torchtext
import torchtext.data
import torchtext.functional
import torchtext.transforms
import torchtext.vocab
from huggingface_hub import hf_hub_download


def main():
    with tempfile.TemporaryDirectory() as name:
        scenarios.write_files(Path(name), hf_hub_download)
        answers = {key: scenarios.answers(key, torchtext, Path(name)) for key in scenarios.SCENARIOS}
    # One answer a line, so that a change is easy to read.
    blocks = [
        f'"{key}": [\n  ' + ",\n  ".join(map(json.dumps, rows)) + "\n]" for key, rows in answers.items()
    ]
    head = f'"version": 1,\n"torchtext": "{torchtext.__version__}"'
    Path(__file__).with_name("recording.json").write_text("{\n" + ",\n".join([head, *blocks]) + "\n}\n")


if __name__ == "__main__":
    main()
