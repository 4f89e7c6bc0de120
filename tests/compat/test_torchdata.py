"""Our answers against those that record_torchdata.py took from the real torchdata 0.9."""

import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from torch.utils.data import DataLoader, IterDataPipe, functional_datapipe

import textprep as tp
from tests.compat import torchdata_scenarios as scenarios
from tests.compat.scenarios import write
from textprep.compat import torchdata
from textprep.compat.torchdata.datapipes import iter as dp
from textprep.compat.torchtext import transforms
from textprep.compat.torchtext.vocab import build_vocab_from_iterator

RECORDING = json.loads(Path(__file__).with_name("torchdata_recording.json").read_text(encoding="utf-8"))
BOTH_IMPORTS = """
import {}, {}
from torchdata.datapipes.iter import IterableWrapper
rows = IterableWrapper([("tea", 1), ("milk", 0)]).cycle(2).header(3)
print([list(frame["text"]) for frame in rows.dataframe(2, columns=["text", "label"])])
print(list(rows.batch(3).rows2columnar(["text", "label"]))[0]["label"])
"""


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_answers_equal_torchdatas(name, tmp_path):
    assert scenarios.answers(name, dp, tmp_path) == RECORDING[name]


def test_each_of_torchdatas_names_is_here_or_names_its_replacement():
    assert len(RECORDING["names"]) > 100
    for full_name in RECORDING["names"]:
        module, _, name = f"textprep.compat.{full_name}".rpartition(".")
        try:
            exec(f"from {module} import {name}", {})
        except ImportError as error:
            assert f"has no {name}. Use " in str(error)
    assert torchdata.datapipes.map.SequenceWrapper("ab")[1] == "b"


def test_each_of_torchdatas_methods_is_here_or_names_its_replacement():
    present, pipe = [], dp.IterableWrapper([])
    for name in RECORDING["methods"]:
        try:
            present.append(getattr(pipe, name) and name)
        except AttributeError as error:
            assert f"has no stage {name}. Use " in str(error)
    assert len(present) == 15
    with pytest.raises(AttributeError, match="has no attribute"):
        pipe.typo()


def test_a_stage_that_somebody_registers_is_preferred_except_for_dataframe(monkeypatch):
    class Theirs(IterDataPipe):
        def __init__(self, source, **options):
            pass

    monkeypatch.setattr(IterDataPipe, "functions", dict(IterDataPipe.functions))
    for name in RECORDING["methods"]:
        functional_datapipe(name)(Theirs)
    pipe = dp.IterableWrapper([("tea",)])
    assert isinstance(pipe.header(), Theirs) and isinstance(pipe.cycle(), Theirs)
    assert [list(frame) for frame in pipe.dataframe(columns=["text"])] == [[("tea",)]]


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("TEXTPREP_TORCHDATA"), reason="set it to a folder with torchdata 0.9")
@pytest.mark.parametrize("order", [1, -1])
def test_the_real_torchdata_may_be_imported_before_or_after(order, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.environ["TEXTPREP_TORCHDATA"], prepend=os.pathsep)
    code = BOTH_IMPORTS.format(*["torchdata.datapipes", "textprep.compat.torchdata"][::order])
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == ["[['tea', 'milk'], ['tea']]", "[1, 0, 1]"], done.stderr


@given(st.integers(0, 60), st.lists(st.floats(0.01, 9), min_size=1, max_size=4), st.integers())
def test_random_split_gives_each_row_to_one_split(rows, weights, seed):
    splits = dp.IterableWrapper(range(rows)).random_split(dict(enumerate(weights)), seed)
    assert sorted(chain(*splits)) == list(range(rows))


def test_random_split_refuses_a_total_length_that_is_too_short():
    with pytest.raises(tp.TextprepError, match="total_length"):
        list(dp.IterableWrapper(range(5)).random_split({"all": 1}, 0, total_length=4, target="all"))


@pytest.mark.filterwarnings("ignore:header takes")
def test_header_reads_no_more_than_it_needs_and_a_small_cache_reads_again():
    seen = []
    rows = dp.IterableWrapper(range(9)).map(lambda row: seen.append(row))
    cached = rows.header(2).in_memory_cache(size=0)
    assert len(list(cached) + list(cached)) == 4
    assert seen == [0, 1, 0, 1]


def test_archives_are_closed_with_their_last_file_and_must_be_binary(tmp_path):
    write(tmp_path, scenarios.FILES)
    [pair] = scenarios.opened(dp, tmp_path, "files.tar.gz")
    files = list(dp.IterableWrapper([pair], deepcopy=False).load_from_tar())
    assert not pair[1].closed
    assert len(list(dp.IterableWrapper(files, deepcopy=False).readlines())) == 3
    assert pair[1].closed
    with pytest.raises(TypeError, match='mode="b"'):
        list(scenarios.opened(dp, tmp_path, "files.zip", mode="t").load_from_zip())


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_file_of_pairs_becomes_padded_batches_of_like_length(workers, tmp_path):
    sentences = [" ".join(f"w{word}" for word in range(row % 8 + 1)) for row in range(32)]
    write(tmp_path, {"pairs.txt": "".join(f"{text}\t{row}\tCC\n" for row, text in enumerate(sentences))})
    rows = scenarios.opened(dp, tmp_path, "pairs.txt").parse_csv(delimiter="\t", as_tuple=True)
    words = rows.sharding_filter().map(words_of_first_cell)
    vocab = build_vocab_from_iterator(words, specials=["<pad>"])
    batches = words.map(vocab).bucketbatch(2, batch_num=16, sort_key=scenarios.by_length)
    loader = DataLoader(batches.map(transforms.ToTensor(0)), batch_size=None, num_workers=workers)
    found = sorted(row for batch in loader for row in batch.tolist())
    assert found == sorted(list(range(1, len(text.split()) + 1)) for text in sentences)


def words_of_first_cell(row):
    return row[0].split()


def test_no_byte_and_no_row_is_dropped_unasked(tmp_path):
    (tmp_path / "rows.csv").write_bytes("café,1\n".encode("cp1252"))
    with pytest.raises(UnicodeDecodeError):
        list(dp.FileOpener([str(tmp_path / "rows.csv")], mode="b").parse_csv())
    rows = dp.IterableWrapper(["ab", "abcde"])
    with pytest.raises(tp.TextprepError, match="max_len=4"):
        list(rows.max_token_bucketize(4))
    assert list(rows.max_token_bucketize(4, max_len=4)) == [["ab"]]
