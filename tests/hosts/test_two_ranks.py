"""The recipes for accelerate and Lightning, on two real processes on loopback."""

import json
import re

import pytest
import torch

import textprep as tp
from tests.hosts.two_ranks import IDS
from tests.pages import ROOT
from tests.torchrun import finish, start
from textprep import pipes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def recipes():
    """The page's first block, and those of the two libraries."""
    blocks = re.findall(
        r"```python\n(.*?)```",
        (ROOT / "docs/guides/use-other-libraries.md").read_text(encoding="utf-8"),
        re.S,
    )
    chosen = [blocks[0], *(block for block in blocks if "def train_with_" in block)]
    return "\n".join(["import torch", "from torch.utils.data import DataLoader", *chosen])


@pytest.fixture(scope="module")
def results(recipes, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "recipes.py").write_text(recipes, encoding="utf-8")
    finish(start([ROOT / "tests/hosts/two_ranks.py", folder, tiny_model], cwd=folder, ACCELERATE_USE_CPU="1"))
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


def test_the_encoder_under_ddp_gets_the_mean_of_the_ranks_gradients(results, tiny_model):
    encoder = tp.load_encoder(tiny_model)
    encoder(IDS, IDS != 1)[:, 0].mean().backward()
    for rank in (0, 1):
        expected = [weight.grad for weight in encoder.parameters()]
        torch.testing.assert_close(
            torch.load(results / f"gradients{rank}.pt"), expected, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_refuses_misuse(results, rank):
    refusals = json.loads((results / f"refusals{rank}.json").read_text(encoding="utf-8"))
    assert "before the process group" in refusals.pop("early")
    assert "Remove sharding_filter" in refusals.pop("sharded")
    assert ["out of accelerator.prepare" in str(message) for message in refusals.values()] == [True] * 4
