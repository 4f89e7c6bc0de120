"""`across_ranks` on two real processes on loopback. No launcher ends one when the other dies."""

import json
import os
import subprocess
import sys

import pytest

from tests.hosts.across_ranks import ROWS
from tests.pages import ROOT
from tests.pipes.test_maps import seen
from tests.systems import IS_WINDOWS
from tests.torchrun import finish

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("across_ranks"),
    pytest.mark.skipif(IS_WINDOWS, reason="Windows has no interface `lo`, which keeps the ranks on loopback"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, ROOT / "tests/hosts/across_ranks.py", folder]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen([*command, rank], env=environment, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        for process in ranks:
            finish(process)
    finally:
        for process in ranks:
            process.kill()
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("name", ["bar", "len", "cache"])
def test_the_ranks_together_see_each_row_once(folder, name):
    assert seen(folder / name) == dict.fromkeys(range(ROWS), 1)
    assert len(list((folder / name).iterdir())) >= 2


def test_the_batches_are_those_of_ranks_that_work_alone(ranks):
    for results in ranks:
        assert results["bar"] == results["len"] == results["alone"]
        assert results["length"] == len(results["alone"])
        assert results["resumed"] == results["alone"][10:]
    assert sorted(row for results in ranks for batch in results["bar"] for row in batch["row"]) == list(
        range(ROWS)
    )


def test_an_error_on_one_rank_reaches_both(ranks):
    assert "failed on rank 1" in ranks[0]["failing"]
    assert "in failing" in ranks[0]["failing"]
    assert ranks[1]["failing"].startswith("KeyError")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("reordered", "map_random"), ("own rows", "rank=0 and replicas=1"), ("loader", "num_workers=0")],
)
def test_every_rank_refuses_misuse(ranks, name, advice):
    assert [advice in results[name] for results in ranks] == [True, True]


def test_a_dead_rank_is_an_error(folder):
    assert "Another rank has died" in (folder / "survivor.json").read_text()
