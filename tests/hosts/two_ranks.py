"""Run under torchrun by test_two_ranks.py: the manual's recipes, their misuse, and the encoder."""

import json
import multiprocessing
import os
import sys
from pathlib import Path
from types import ModuleType

import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

import textprep as tp
from textprep import pipes

IDS = torch.tensor([[0, 7, 8, 9, 2], [0, 6, 2, 1, 1]])  # A row for each rank.


def refusal(make_loader):
    try:
        return len([batch for batch in make_loader()])  # noqa: C416 (list() would ask for a length)
    except tp.TextprepError as error:
        return str(error)


def main(folder, model):
    multiprocessing.set_start_method("fork", force=True)  # No other worker could import the page.
    page = sys.modules["page"] = ModuleType("page")
    exec((folder / "recipes.py").read_text(encoding="utf-8"), vars(page))
    early = page.batches()
    accelerator = Accelerator()

    def loader(graph, **options):
        return DataLoader(graph, **{"batch_size": None, **options})

    refusals = {
        "early": refusal(lambda: early),
        "prepared": refusal(lambda: accelerator.prepare(loader(page.batches()))),
        "prepared with workers": refusal(lambda: accelerator.prepare(loader(page.batches(), num_workers=2))),
        "resumable": refusal(lambda: accelerator.prepare(loader(pipes.Resumable(page.batches())))),
        "not dispatched": refusal(lambda: prepare_data_loader(loader(page.batches(), batch_size=1))),
        "sharded": refusal(lambda: loader(page.batches().sharding_filter())),
    }
    models = {"accelerate": page.BagOfWords(), "lightning": page.BagOfWords()}
    page.train_with_accelerate(models["accelerate"])
    page.train_with_lightning(
        models["lightning"], accelerator="cpu", devices=2, strategy="ddp", barebones=True
    )
    rank = os.environ["RANK"]
    torch.save({name: model.state_dict() for name, model in models.items()}, folder / f"weights{rank}.pt")
    (folder / f"refusals{rank}.json").write_text(json.dumps(refusals))

    encoder, ids = torch.nn.parallel.DistributedDataParallel(tp.load_encoder(model)), IDS[int(rank), None]
    encoder(ids, ids != 1)[:, 0].mean().backward()
    torch.save([weight.grad for weight in encoder.parameters()], folder / f"gradients{rank}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
