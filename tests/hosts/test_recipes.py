"""The recipes of use-other-libraries.md, run as they are printed there, against the real libraries."""

import multiprocessing
import pickle
import shutil
import subprocess
import sys
from itertools import product

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from transformers import AutoTokenizer

import textprep as tp
from tests.pages import ROOT, run_page
from tests.systems import needs_fork
from textprep.testing import assert_frames_equal, check_step


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    shutil.copy(ROOT / "examples/tickets/tickets.csv", folder)
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield run_page(ROOT / "docs/guides/use-other-libraries.md", folder, monkeypatch)


@pytest.fixture(scope="module")
def expected(page):
    reference = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    ids = reference(page.texts, truncation=True, max_length=16)["input_ids"]
    return page.table.append_column("input_ids", pa.array(ids))


@pytest.fixture
def forking():
    """The page's functions are in no file, so only a forked worker can find them."""
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def unpadded(batches):
    return [
        ids[mask].tolist()
        for batch in batches
        for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    ]


def test_the_function_keeps_the_contract(page):
    check_step(page.preprocess, page.table)


def test_polars(page, expected):
    assert isinstance(page.polars_frame, pl.DataFrame)
    assert_frames_equal(page.polars_frame, expected)
    for query, engine in product([page.query, page.mapped_query], ["in-memory", "streaming"]):
        assert_frames_equal(query.collect(engine=engine), expected)
        chosen = query.filter(pl.col("label") == 1).select("input_ids").head(2).collect(engine=engine)
        assert_frames_equal(chosen, expected.take([0, 4]).select(["input_ids"]))


def test_pandas(page, expected):
    assert_frames_equal(page.pandas_frame, expected)
    frame = pd.DataFrame({"text": ["fine", None]}, index=[9, 4])
    result = page.preprocess(frame)
    assert result["input_ids"][9] == [0, 35093, 2]
    assert result["input_ids"].isna().tolist() == [False, True]
    assert list(frame) == ["text"]


@pytest.mark.parametrize("make", [pl.DataFrame, pd.DataFrame])
def test_tokens_survive_a_stay_in_a_frame(make, roberta):
    frame = make({"text": ["hide new", None]})
    frame = tp.assign(frame, tokens=tp.tokenize(frame["text"], roberta))
    assert tp.lookup(frame["tokens"], roberta.vocab).to_pylist() == [[37265, 92], None]


def test_a_series_joins_a_pandas_frame_by_index():
    frame = pd.DataFrame({"text": list("abc"), "label": [0, 1, 2]}, index=[7, 8, 9])
    for labels in (frame["label"], frame["label"][1:]):
        turned = frame[["text"]].iloc[::-1]
        assert_frames_equal(tp.assign(turned, label=labels), turned.assign(label=labels))
    repeated = frame.set_axis([7, 7, 9])
    assert tp.assign(repeated, again=repeated["label"], lists=[[0], [1], [2]])["again"].tolist() == [0, 1, 2]
    with pytest.raises(tp.TextprepError, match="has repeats"):
        tp.assign(frame, label=repeated["label"])


@pytest.mark.parametrize(
    ("make", "save", "load"),
    [
        (pd.DataFrame, pd.DataFrame.to_parquet, pd.read_parquet),
        (pd.DataFrame, pd.DataFrame.to_feather, pd.read_feather),
        (pl.DataFrame, pl.DataFrame.write_parquet, pl.read_parquet),
        (pl.DataFrame, pl.DataFrame.write_ipc, pl.read_ipc),
    ],
)
def test_a_frame_survives_its_librarys_save_and_load(make, save, load, roberta, tmp_path):
    texts = ["A fine film", "", None]
    columns = {
        "input_ids": tp.encode(texts, roberta),
        "tokens": tp.tokenize(texts, roberta),
        "lower": tp.lower(texts),
        "label": tp.encode_labels(["a", "b", None], ["a", "b"]),
        "category": pa.array(texts).dictionary_encode(),
        "vector": pa.array([[1.0], [2.0], [3.0]], pa.list_(pa.float32(), 1)),
        "record": pa.array([{"a": 1}, None, {"a": 2}]),
    }
    save(tp.assign(make({"text": texts}), **columns), tmp_path / "frame")
    assert_frames_equal(load(tmp_path / "frame"), {"text": texts, **columns})


FINGERPRINTS = """
import textprep as tp
from datasets.fingerprint import Hasher
from textprep.testing import tiny_tokenizer

tokenizer = tiny_tokenizer()

def preprocess(frame):
    return tp.assign(frame, input_ids=tp.encode(frame["text"], tokenizer))

print(Hasher.hash(preprocess))
preprocess({"text": ["a fine film"]})
print(Hasher.hash(preprocess))
from textprep import pipes
list(pipes.FrameSource({"text": ["a"]}).map(preprocess).batch_frames(1))
print(Hasher.hash(preprocess))
"""


def test_the_fingerprint_of_datasets_does_not_depend_on_what_has_run():
    result = subprocess.run([sys.executable, "-c", FINGERPRINTS], cwd=ROOT, capture_output=True, text=True)
    fingerprints = result.stdout.split()
    assert (len(fingerprints), len(set(fingerprints))) == (3, 1), result.stderr


def test_datasets(page, expected):
    assert_frames_equal(page.dataset[:], expected)
    through_lists = page.datasets.Dataset(page.table).map(page.preprocess, batched=True, batch_size=3)
    assert_frames_equal(through_lists[:], expected)


def test_the_trainer_trains_and_padding_changes_no_logit(page, expected):
    assert page.trainer.state.global_step == 2
    batched = torch.from_numpy(page.trainer.predict(page.dataset).predictions)
    alone = [page.trainer.model(torch.tensor([ids])).logits for ids in expected["input_ids"].to_pylist()]
    torch.testing.assert_close(batched, torch.cat(alone), rtol=0, atol=1e-6)


def test_collate_fn(page, expected):
    assert unpadded(page.row_loader) == expected["input_ids"].to_pylist()


@needs_fork
def test_torchdata_yields_every_row_once(page, expected, forking):
    for loader in [page.stateful_loader(), page.stateful_loader(workers=2), page.graph_node()]:
        assert sorted(unpadded(loader)) == sorted(expected["input_ids"].to_pylist())
    for method in ["thread", "process"]:
        assert_frames_equal(pa.Table.from_batches(page.frame_nodes(method)), expected)


def contents(batch):
    if isinstance(batch, pa.RecordBatch):
        return batch.to_pydict()
    return {name: tensor.tolist() for name, tensor in batch.items()}


def pass_with_states(loader):
    """A pass's batches, and the state before the first and after each."""
    iterator = iter(loader)
    batches, states = [], [pickle.dumps(loader.state_dict())]
    for batch in iterator:
        batches.append(contents(batch))
        states.append(pickle.dumps(loader.state_dict()))
    return batches, states


def resumed(loader, state):
    loader.load_state_dict(pickle.loads(state))
    return loader


@needs_fork
@pytest.mark.parametrize("workers", [0, 2])
def test_the_stateful_loader_resumes_exactly_at_every_position(page, workers, forking):
    loader = page.stateful_loader(workers)
    loader.dataset.set_epoch(1)
    whole, states = pass_with_states(loader)
    assert len(whole) == 4
    assert whole != list(map(contents, page.stateful_loader()))
    for position, state in enumerate(states):
        rest, later_states = pass_with_states(resumed(page.stateful_loader(workers), state))
        assert rest == whole[position:]
        for later, again in enumerate(later_states[:2]):  # A second stop: at once, or one batch on.
            assert list(map(contents, resumed(page.stateful_loader(workers), again))) == rest[later:]


@pytest.mark.parametrize("recipe", ["frame_nodes", "graph_node"])
def test_nodes_resume_exactly_at_every_position(page, recipe):
    make = getattr(page, recipe)
    loader = make()
    whole, states = pass_with_states(loader)
    second_pass = list(map(contents, loader))
    assert len(whole) == 4
    for position, state in enumerate(states):
        # After the last batch, nodes.Loader goes on to the next pass.
        assert list(map(contents, resumed(make(), state))) == (whole[position:] or second_pass)
