"""Make mistakes that a GPU would refuse, and print each one's error. This runs on the emulator."""

import json

import torch
from torch.nn import functional as F

from tests.emulator.runtime import counts

ones = torch.ones(3, device="cuda")
labels = torch.zeros(1, dtype=torch.long, device="cuda")


def error_of(mistake):
    try:
        mistake()
    except (RuntimeError, TypeError) as error:
        return str(error)
    return "no error"


def counts_of(work):
    before = counts()
    work()
    return dict(counts() - before)


def waiting(mistake):
    def run():
        torch.cuda.set_sync_debug_mode("error")
        try:
            mistake()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return run


MISTAKES = {
    "a CPU tensor": lambda: ones + torch.ones(3),
    "two GPUs": lambda: ones + torch.ones(3, device="cuda:1"),
    "ids on the CPU": lambda: F.embedding(torch.tensor([0]), ones[None]),
    "class weights on the CPU": lambda: F.cross_entropy(ones[None], labels, torch.ones(3)),
    "NumPy": lambda: ones.numpy(),
    "a CPU generator": lambda: torch.rand(2, device="cuda", generator=torch.Generator()),
    "two types in a product": lambda: ones[None] @ ones[:, None].half(),
    "two types in a norm": lambda: F.layer_norm(ones.half(), [3], ones),
    "a card with no kernels": lambda: torch.ones(3, device="cuda:2"),
    "reading a number": waiting(lambda: ones.sum().item()),
    "a copy from unpinned memory": waiting(lambda: torch.ones(2).to("cuda", non_blocking=True)),
    "a copy to the host": waiting(ones.cpu),
}
WORK = {
    "a view": lambda: ones.view(1, 3).T,
    "dropout": lambda: F.dropout(ones),
    "a list": lambda: torch._foreach_mul([ones, ones, ones], 2),
    "a list of two types": lambda: torch._foreach_mul([ones, ones, labels], 2),
    "a pinned copy": lambda: torch.ones(2).pin_memory().to("cuda", non_blocking=True),
    "a blocking copy": lambda: torch.ones(2).to("cuda"),
}
errors = {name: error_of(mistake) for name, mistake in MISTAKES.items()}
print(json.dumps([errors, {name: counts_of(work) for name, work in WORK.items()}]))
