"""Record the real torchtext's answers in recording.json. It needs a Python 3.11 environment of its own:

pip install torch==2.3.1 torchtext==0.18.0 torchdata==0.7.1 "numpy<2" portalocker huggingface_hub
python tests/compat/record.py
"""

import hashlib
import importlib
import json
import tempfile
from pathlib import Path

import scenarios
import torchdata.datapipes.iter
import torchtext
import torchtext.data
import torchtext.datasets
import torchtext.functional
import torchtext.models
import torchtext.transforms
import torchtext.vocab
from huggingface_hub import hf_hub_download


def trust_our_files(folder):
    """torchtext would download a data set whose checksum is not the published one."""

    def md5(name):
        return hashlib.md5((folder / "datasets" / name).read_bytes()).hexdigest()

    modules = torchtext.datasets
    modules.sst2.MD5, modules.imdb.MD5 = md5("SST2/SST-2.zip"), md5("IMDB/aclImdb_v1.tar.gz")
    modules.ag_news.MD5 = {split: md5(f"AG_NEWS/{split}.csv") for split in ("train", "test")}
    torchdata.datapipes.iter.HttpReader.__iter__ = refuse_downloads


def refuse_downloads(reader):
    for url in reader.source_datapipe:
        raise RuntimeError(f"The recording must not download {url}.")
    yield from ()


def public_names():
    modules = (
        "data data.functional data.metrics data.utils datasets functional models nn transforms utils vocab"
    )
    yield from (f"torchtext.{name}" for name in torchtext.__all__)
    for module in (importlib.import_module(f"torchtext.{name}") for name in modules.split()):
        for name, value in sorted(vars(module).items()):
            if name[0] != "_" and str(getattr(value, "__module__", "")).startswith(module.__name__):
                yield f"{module.__name__}.{name}"


def main():
    with tempfile.TemporaryDirectory() as name:
        scenarios.write_files(Path(name), hf_hub_download)
        trust_our_files(Path(name))
        answers = {key: scenarios.answers(key, torchtext, Path(name)) for key in scenarios.SCENARIOS}
    answers["names"] = list(public_names())
    # One answer a line, so that a change is easy to read.
    blocks = [
        f'"{key}": [\n  ' + ",\n  ".join(map(json.dumps, rows)) + "\n]" for key, rows in answers.items()
    ]
    head = f'"version": 1,\n"torchtext": "{torchtext.__version__}"'
    Path(__file__).with_name("recording.json").write_text("{\n" + ",\n".join([head, *blocks]) + "\n}\n")


if __name__ == "__main__":
    main()
