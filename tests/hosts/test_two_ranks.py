"""The recipes for accelerate and Lightning, on two real processes on loopback."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
import torch

from tests.pages import ROOT
from textprep import pipes


@pytest.fixture(scope="module")
def recipes():
    """The page's first block, and those of the two libraries."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/hosts.md").read_text(encoding="utf-8"), re.S)
    chosen = [blocks[0], *(block for block in blocks if "def train_with_" in block)]
    return "\n".join(["import torch", "from torch.utils.data import DataLoader", *chosen])


@pytest.fixture(scope="module")
def results(recipes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "recipes.py").write_text(recipes, encoding="utf-8")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    command += [
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        ROOT / "tests/hosts/two_ranks.py",
        folder,
    ]
    settings = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "ACCELERATE_USE_CPU": "1"}
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | settings, stderr=subprocess.PIPE, text=True
    )
    try:
        errors = process.communicate(timeout=300)[1]
    finally:
        process.terminate()
    assert process.returncode == 0, errors
    return folder


def test_two_ranks_learn_the_weights_of_one_process(recipes, results):
    """A lost or repeated row, or a wrong epoch, would change them. One rank gets an empty batch."""
    page = {}
    exec(recipes, page)
    model, graph = page["BagOfWords"](), page["batches"]()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        pipes.set_epoch(graph, epoch)
        for batch in graph:
            (model(batch) / len(batch["label"])).backward()
            optimizer.step()
            optimizer.zero_grad()
    for rank in (0, 1):
        expected = {"accelerate": model.state_dict(), "lightning": model.state_dict()}
        torch.testing.assert_close(torch.load(results / f"weights{rank}.pt"), expected)


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_refuses_misuse(results, rank):
    refusals = json.loads((results / f"refusals{rank}.json").read_text())
    assert "before the process group" in refusals.pop("early")
    assert "Remove sharding_filter" in refusals.pop("sharded")
    assert ["out of accelerator.prepare" in str(message) for message in refusals.values()] == [True] * 4
