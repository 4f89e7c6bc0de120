import pytest
import torch

from textprep.model.gpus import usable_gpus

CARDS = [(6, 1), (7, 0), (7, 5), (8, 9), (9, 0), (10, 3), (12, 1)]


@pytest.mark.parametrize(
    ("builds", "usable"),
    [
        (["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"], CARDS[2:]),
        (["sm_50", "sm_60", "sm_70", "sm_80", "sm_90"], CARDS[:5]),
        (["sm_80", "compute_80"], CARDS[3:]),
        (["sm_90a", "compute_90a", "sm_100a"], [(9, 0)]),
        (["gfx90a", "gfx942"], CARDS),
    ],
)
def test_a_card_is_usable_if_torch_was_built_for_it(monkeypatch, builds, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(CARDS))
    monkeypatch.setattr(torch.cuda, "get_device_capability", CARDS.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    assert [CARDS[index] for index in usable_gpus()] == usable
