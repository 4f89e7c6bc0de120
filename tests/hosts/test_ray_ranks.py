"""recipes/ray_two_ranks.py on a real Ray and two real ranks, on loopback."""

import json
import runpy
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pytest

import textprep as tp
from tests.pages import ROOT
from tests.systems import IS_WINDOWS, RAY_TOKEN
from textprep.data.ray_cluster import connection
from textprep.testing import tiny_tokenizer

ray = pytest.importorskip("ray")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("ray"),
    pytest.mark.skipif(IS_WINDOWS, reason="Windows has no interface `lo`, which keeps the ranks on loopback"),
]


@pytest.fixture
def cluster(monkeypatch):
    # Not pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:
        monkeypatch.setenv("RAY_TMPDIR", logs)
        monkeypatch.setenv("RAY_AUTH_TOKEN", RAY_TOKEN)  # Or Ray would keep one in the home folder.
        monkeypatch.setenv(
            "RAY_OVERRIDE_RESOURCES", json.dumps({"CPU": 2, "object_store_memory": 200 * 2**20})
        )
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        with connection(True):
            yield


def test_each_rank_reads_its_own_shard_and_both_learn_the_same_weights(cluster, tmp_path):
    texts, tokenizer, sizes = ["a good film", "a bad film"], tiny_tokenizer(), [901, 200, 150, 100]
    labels = [np.arange(size) % 2 for size in sizes]
    blocks = [pa.table({"text": np.take(texts, part), "label": part}) for part in labels]
    train = runpy.run_path(str(ROOT / "recipes/ray_two_ranks.py"))["train"]
    first, second = train(ray.data.from_arrow(blocks), tokenizer, (tmp_path / "meeting").as_uri())
    for rows in zip(first["rows"], second["rows"], strict=True):
        assert sum(rows) == sum(sizes)
        assert min(rows) > 0
    np.testing.assert_array_equal(first["weights"], second["weights"])
    answers = [first["weights"][ids].sum(axis=0).argmax() for ids in tp.encode(texts, tokenizer).to_pylist()]
    assert answers == [0, 1]
