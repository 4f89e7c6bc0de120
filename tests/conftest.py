import os
from importlib.util import find_spec
from pathlib import Path

import pytest

import textprep as tp
from tests import emulator, tiny

os.environ["TEXTPREP_OFFLINE"] = "1"  # No test may try the real SST-2 download.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The test models are too small to gain from threads.

if find_spec("hypothesis"):  # tests/gpu runs without it.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")

ROBERTA = "FacebookAI/roberta-base"
GPU_TESTS = Path(__file__).resolve().parent / "gpu"


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cuda", "cpu"], help="where tests/gpu runs, without skipping")


def pytest_configure(config):
    """Hide CUDA from the other tests, which compare in fp32. A process reads this variable only once."""
    only_gpu_tests = all(Path(arg.split("::")[0]).resolve().is_relative_to(GPU_TESTS) for arg in config.args)
    if config.getoption("device") == "cpu" or not (only_gpu_tests or config.getoption("markexpr") == "gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Every run stores its row keys in textprep's cache, which must not be the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEXTPREP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def another_machine(tmp_path_factory, monkeypatch):
    """Give this test an empty cache, which knows none of the models that were trained before it."""
    monkeypatch.setenv("TEXTPREP_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def device(request):
    """The device of tests/gpu."""
    import torch

    if not request.config.getoption("device") and not torch.cuda.is_available():
        pytest.skip("needs a GPU, which is hidden unless tests/gpu runs alone; tests/emulator runs it too")
    return request.config.getoption("device") or "cuda"


@pytest.fixture(scope="session")
def emulating():
    """Return a function from the names of cards to the environment of a process that has those GPUs."""
    if obstacle := emulator.obstacle():
        pytest.skip(obstacle)
    return lambda *cards: emulator.environment(*cards) | {"HF_HUB_OFFLINE": "1"}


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


@pytest.fixture(scope="session")
def reviews_csv(tmp_path_factory):
    return tiny.write_csv(tmp_path_factory.mktemp("data") / "reviews.csv", tiny.reviews(120))


@pytest.fixture
def train(tiny_model, reviews_csv, tmp_path):
    """`textprep.train` on the tiny model and the easy reviews, into a folder of this test."""

    def run(train=reviews_csv, out="run", **settings):
        defaults = {"model": tiny_model, "learning_rate": 5e-3, "quiet": True, "device": "cpu"}
        return tp.train(train, out=tmp_path / out, **defaults | settings)

    return run


@pytest.fixture(scope="session")
def finished_run(tiny_model, reviews_csv, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    tp.train(reviews_csv, out=out, model=tiny_model, learning_rate=5e-3, max_length=24, device="cpu")
    return out
