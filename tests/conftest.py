import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import textprep as tp
from tests import tiny

os.environ["TEXTPREP_OFFLINE"] = "1"  # No test may try the real SST-2 download.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The test models are too small to gain from threads.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROBERTA = "FacebookAI/roberta-base"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("TEXTPREP_DATA"):
        pytest.skip("set TEXTPREP_DATA to a folder that holds SST-2, banking77 and stsb")
    return Path(os.environ["TEXTPREP_DATA"]).resolve()


@pytest.fixture(scope="session")
def roberta():
    """roberta-base's tokenizer."""
    return tp.load_tokenizer(ROBERTA)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.save_roberta(tmp_path_factory.mktemp("tiny-roberta"))
