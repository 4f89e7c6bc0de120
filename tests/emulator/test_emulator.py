"""The emulator itself: it refuses what a GPU would refuse, and counts what it says that it counts."""

import json
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def outcomes(emulating):
    command = [sys.executable, "-m", "tests.emulator.mistakes"]
    return json.loads(subprocess.check_output(command, env=emulating("H100", "H100", "V100")))


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ("a CPU tensor", "on the same device"),
        ("two GPUs", "on the same device"),
        ("ids on the CPU", "on the same device"),
        ("class weights on the CPU", "on the same device"),
        ("NumPy", "can't convert cuda:0"),
        ("a CPU generator", "for generator"),
        ("two types in a product", "dtype"),
        ("two types in a norm", "dtype"),
        ("a card with no kernels", "no kernel image"),
        ("reading a number", "synchronizing"),
        ("a copy from unpinned memory", "synchronizing"),
        ("a copy to the host", "synchronizing"),
    ],
)
def test_it_catches_a_planted_mistake(outcomes, mistake, error):
    assert error in outcomes[0][mistake]


def test_it_counts_launches_and_waits(outcomes):
    assert outcomes[1] == {
        "a view": {},
        "dropout": {"launches": 1},
        "a list": {"launches": 1},
        "a list of two types": {"launches": 3},
        "a pinned copy": {"launches": 1},
        "a blocking copy": {"launches": 1, "waits": 1},
    }
