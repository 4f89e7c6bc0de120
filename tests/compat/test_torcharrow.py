"""TorchArrow cannot be installed, so the references here are Python's own methods, torch and transformers."""

import copy
import pickle
import re
import runpy
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given, strategies as st
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import textprep as tp
import textprep.compat.torcharrow as ta
import textprep.compat.torcharrow._torcharrow as _ta
from examples import torcharrow_sst2 as example
from tests import tiny
from tests.compat.scenarios import write
from textprep import pipes
from textprep.base import hub
from textprep.compat.torcharrow import dtypes as dt, functional, pytorch as tap
from textprep.compat.torchdata.datapipes.iter import IterableWrapper
from textprep.compat.torchtext import datasets, transforms, utils

ROBERTA = "FacebookAI/roberta-base"
TEXTS = [
    "It's a GOOD film?!",
    "Café 中文 🙂 13 ##",
    "<s> <pad> <|endoftext|>",
    "very " * 600,
    "",
    "so  'tis\n",
]
ENDS = st.none() | st.integers(-4, 4)


@pytest.fixture(scope="module")
def encoder_and_vocab(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEXTPREP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield example.load_encoder_and_vocab()


@pytest.fixture(scope="module")
def expected_ids():
    reference = transformers.AutoTokenizer.from_pretrained(ROBERTA)
    return lambda texts: (
        reference(texts, truncation=True, max_length=256, split_special_tokens=True).input_ids
    )


@pytest.fixture
def frame():
    return ta.dataframe(
        [("Tea", 1, [4, 5]), ("milk", 0, []), (None, 2, [6])], columns=["text", "label", "ids"]
    )


def test_the_five_steps_give_transformers_ids(encoder_and_vocab, expected_ids):
    ids = example.five_steps(ta.column([*TEXTS, None]), *encoder_and_vocab)
    assert list(ids) == [*expected_ids(TEXTS), None]
    assert ids.dtype == dt.List(dt.int64)


def test_tokens_are_gpt2s_ids_as_strings(encoder_and_vocab):
    gpt2 = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    expected = [list(map(str, row)) for row in gpt2(TEXTS, split_special_tokens=True).input_ids]
    tokens = functional.bpe_tokenize(encoder_and_vocab[0], ta.column(TEXTS))
    assert (list(tokens), tokens.dtype) == (expected, dt.List(dt.string))
    assert [list(row) for row in tokens.to_pandas()] == expected
    assert functional.add_tokens(tokens, ["<s>", "x"], begin=False)[0] == [*expected[0], "<s>", "x"]


@pytest.mark.slow
def test_torchtexts_own_transforms_take_the_three_addresses(encoder_and_vocab, expected_ids):
    tokenize = transforms.GPT2BPETokenizer(
        f"{example.ASSETS}/gpt2_bpe_encoder.json", f"{example.ASSETS}/gpt2_bpe_vocab.bpe"
    )
    vocab = torch.load(example.asset("roberta.vocab.pt"), weights_only=True)
    assert vocab.lookup_tokens([0, 3, 4, 5, 50260, 50264]) == ["<s>", "<unk>", "13", "262", "50256", "<mask>"]
    assert (len(vocab), vocab["no token"]) == (50265, 3)
    tokens = ta.column(TEXTS).transform(tokenize, dtype=dt.List(dt.string), format="python")
    ids = tokens.list.slice(stop=254).transform(transforms.VocabTransform(vocab), dt.List(dt.int32), "python")
    assert list(ids) == [row[1:-1] for row in expected_ids(TEXTS)]


def test_an_asset_is_built_once_unless_it_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTPREP_CACHE", str(tmp_path))
    url = f"{example.ASSETS}/gpt2_bpe_vocab.bpe"
    path = Path(utils.get_asset_local_path(url))
    path.write_text("mine")
    assert Path(utils.get_asset_local_path(url)).read_text() == "mine"
    assert Path(utils.get_asset_local_path(url, overwrite=True)).read_bytes().startswith(b"#version")
    assert utils.get_asset_local_path(path) == str(path)


def test_bytes_to_unicode_equals_transformers():
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    assert list(transforms.bytes_to_unicode().items()) == list(bytes_to_unicode().items())


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_sst2_becomes_named_tuples_of_tensors(workers, encoder_and_vocab, expected_ids, tmp_path):
    texts = [text.strip() for text in TEXTS[:4]]
    lines = "".join(f"{text} \t{row % 2}\n" for row, text in enumerate(texts))
    write(tmp_path / "datasets/SST2/SST-2", {"dev.tsv": f"sentence\tlabel\n{lines}"})
    frames = datasets.SST2(tmp_path, "dev").dataframe(columns=["text", "labels"], dataframe_size=3)
    pipe = frames.map(Preprocess(*encoder_and_vocab))
    found = sorted(
        (row[row != 1].tolist(), int(label))
        for batch in DataLoader(pipe, batch_size=None, num_workers=workers)
        for row, label in zip(batch.tokens, batch.labels, strict=True)
    )
    assert found == sorted(zip(expected_ids(texts), [0, 1, 0, 1], strict=True))
    assert [tensor.dtype for tensor in next(iter(pipe))] == [torch.int64, torch.int64]


class Preprocess:
    def __init__(self, encoder, vocab):
        self.encoder, self.vocab = encoder, vocab

    def __call__(self, frame):
        frame["tokens"] = functional.bpe_tokenize(self.encoder, frame["text"]).list.slice(stop=254)
        frame["tokens"] = functional.lookup_indices(self.vocab, frame["tokens"])
        frame["tokens"] = frame["tokens"].transform(transforms.AddToken(0), format="python")
        frame["tokens"] = functional.add_tokens(frame["tokens"], [2], begin=False)
        return frame.drop(["text"]).to_tensor({"tokens": tap.PadSequence(padding_value=1)})


def test_a_script_can_move_to_our_steps_one_line_at_a_time(encoder_and_vocab, expected_ids, roberta):
    encoder, vocab = encoder_and_vocab
    frame = ta.dataframe({"text": TEXTS})
    frame["ids"] = tp.truncate(functional.bpe_tokenize(encoder, frame["text"]), 254)
    frame["ids"] = tp.add_tokens(tp.lookup(frame["ids"], vocab), begin=0)
    frame["ids"] = functional.add_tokens(frame["ids"], [2], begin=False)
    assert list(frame["ids"]) == tp.encode(frame["text"], roberta, max_length=256).to_pylist()
    assert list(frame["ids"]) == expected_ids(TEXTS)
    assert tp.pad(frame["ids"], 1).ids.tolist() == tap.PadSequence(padding_value=1)(frame["ids"]).tolist()


def test_arrow_and_our_graph_take_columns_and_frames(frame):
    assert pa.array(frame["label"]).to_pylist() == [1, 0, 2]
    assert pa.record_batch(frame).to_pydict() == pa.table(frame).to_pydict() == frame.to_arrow().to_pydict()
    assert list(next(iter(pipes.FrameSource(frame).map(ta.from_arrow)))) == list(frame)
    frames = IterableWrapper([([4, 5],), ([6],)]).dataframe(1, columns=["input_ids"])
    [batch] = frames.map(lambda frame: pa.record_batch(frame)).batch_frames(2).to_tensors(pad_id=0)
    assert sorted(batch["input_ids"].tolist()) == [[4, 5], [6, 0]]


def test_frames_come_from_rows_dicts_and_tables(frame):
    dtype = dt.Struct([dt.Field("b", dt.Int8(nullable=True)), dt.Field("a", dt.List(dt.float64))])
    table = pa.table({"a": pa.chunked_array([[[0.1]], [[]]]), "b": [1, None]})
    for data in [[(1, [0.1]), (None, [])], table.to_pylist(), table.to_pydict(), table, table.to_pandas()]:
        made = ta.dataframe(data, dtype=dtype)
        assert (list(made), made.dtype, made.columns) == ([(1, [0.1]), (None, [])], dtype, ["b", "a"])
    assert ta.from_arrow(table).to_arrow().to_pydict() == table.to_pydict()
    assert list(ta.from_arrow(table["b"])) == [1, None]
    assert frame.to_pandas()["label"].tolist() == [1, 0, 2]
    assert list(ta.dataframe(frame, columns=["label"])) == [(1,), (0,), (2,)]
    rows = IterableWrapper([(1, [0.5])]).dataframe(dtype_generator=lambda: dtype)
    assert [made.dtype for made in rows] == [dtype]


def test_dtypes_are_inferred_as_torcharrow_did():
    inferred = [ta.column(data).dtype for data in ([1], [0.5], [[0.5]], [True], ["a"], np.array([0.5]))]
    assert inferred == [dt.int64, dt.float32, dt.List(dt.float32), dt.boolean, dt.string, dt.float64]


def test_columns_are_got_set_selected_and_dropped(frame):
    before = frame[frame.columns]
    frame["label"], frame["new"] = [7, 8, 9], frame["label"]
    assert frame[-1] == (None, 9, [6], 2) and frame[0].new == 1 and before[0] == ("Tea", 1, [4, 5])
    assert frame.drop("ids").columns == frame.drop(["ids"]).columns == ["text", "label", "new"]
    assert frame[["new", "text"]].columns == frame.select("new", "text").columns == ["new", "text"]
    assert frame.select("*", "-ids", "-text", more=frame["new"])[0] == (7, 1, 1)
    assert "ids" in frame and "other" not in frame
    empty = ta.dataframe()
    empty["text"] = ["a"]
    assert empty.to_pylist() == [("a",)]


def test_assign_gives_a_new_frame_of_the_same_kind(frame):
    result = tp.assign(frame, text=tp.lower(frame["text"]), copy=frame["label"])
    assert isinstance(result, ta.DataFrame)
    assert (result[0], frame[0]) == (("tea", 1, [4, 5], 1), ("Tea", 1, [4, 5]))


def test_rows_that_are_dicts_name_their_own_cells():
    [frame] = IterableWrapper([{"text": "a", "label": 1}, {"label": 0, "text": "b"}]).dataframe(2)
    assert (frame.columns, list(frame)) == (["text", "label"], [("a", 1), ("b", 0)])


def test_rows_are_chosen_by_slices_and_by_booleans(frame):
    label = frame["label"]
    assert (list(label[::-2]), list(frame[1:]["label"]), label[np.int64(1)]) == ([2, 1], [0, 2], 0)
    assert list(frame[(label > 0) & ~(label >= 2)]["text"]) == ["Tea"]
    assert list(label[(frame["text"] == "milk") | (label != label)]) == [0]
    assert list(label[(label <= 1) & (label < 1)]) == list(frame[[False, True, False]]["label"]) == [0]
    with pytest.raises(IndexError):
        frame[3]


def test_map_takes_functions_and_dicts(frame):
    text = frame["text"]
    assert list(text.map(str)) == ["Tea", "milk", "None"]
    assert list(text.map(len, na_action="ignore", dtype=dt.int8)) == [3, 4, None]
    assert list(text.map({"Tea": 1})) == [1, None, None]
    assert list(text.map(defaultdict(int, Tea=1))) == [1, 0, 0]
    assert list(frame.map(lambda row: row.label + len(row[2]), dtype=dt.int64)) == [3, 0, 3]
    pair = dt.Struct([dt.Field("count", dt.int64), dt.Field("label", dt.int64)])
    both = frame.map(lambda ids, label: (len(ids), label), columns=["ids", "label"], dtype=pair)
    assert list(both["count"]) == [2, 0, 1]


def test_transform_gives_the_whole_column_in_each_format(frame):
    assert list(frame["text"].transform(tp.lower)) == ["tea", "milk", None]
    assert list(frame["label"].transform(sorted, format="python")) == [0, 1, 2]
    assert list(frame.transform(torch.mul, format="torch", columns=["label", "label"])) == [1, 0, 4]
    with pytest.raises(tp.TextprepError, match="1 rows for 3"):
        frame["label"].transform(lambda rows: rows[:1])


@given(st.lists(st.none() | st.text("aB1 Σß,\n²", max_size=5), max_size=3), ENDS, ENDS)
def test_string_methods_equal_pythons(texts, start, stop):
    def by_python(function):
        return [None if text is None else function(text) for text in texts]

    strings = ta.column(texts, dt.string).str
    tests = ["isalnum", "isalpha", "isdigit", "islower", "isnumeric", "isspace", "isupper"]
    for name in ["lower", "upper", "strip", "split", *tests]:
        assert list(getattr(strings, name)()) == by_python(getattr(str, name))
    for name in ["split", "startswith", "endswith", "find", "count"]:
        assert list(getattr(strings, name)("a")) == by_python(lambda text, n=name: getattr(text, n)("a"))
    assert list(strings.length()) == by_python(len)
    assert list(strings.slice(start, stop)) == by_python(lambda text: text[start:stop])
    assert list(strings.split(" ").list.join(" ")) == texts


def test_string_methods_take_patterns():
    strings = ta.column(["a.b a.c", "abc"]).str
    assert list(strings.replace("a.", "x")) == ["xb xc", "xc"]
    assert list(strings.replace("a.", "x", regex=False)) == ["xb xc", "abc"]
    assert (list(strings.contains("a.")), list(strings.contains("a.", regex=False))) == ([1, 1], [1, 0])
    assert (list(strings.findall("a(.)")), list(strings.count("a."))) == ([["a.", "a."], ["ab"]], [2, 1])
    assert list(strings.split(".", n=1)) == [["a", "b a.c"], ["abc"]]


@pytest.mark.parametrize("items", [st.integers(0, 9), st.sampled_from("ab"), st.sampled_from([0.5, None])])
@given(data=st.data(), start=ENDS, stop=ENDS)
def test_list_slices_equal_pythons(items, data, start, stop):
    rows = data.draw(st.lists(st.none() | st.lists(items, max_size=5), max_size=4))
    expected = [None if row is None else row[start:stop] for row in rows[1:]]
    assert list(ta.column(rows)[1:].list.slice(start, stop)) == expected


@given(
    st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=2, max_size=5),
    st.sampled_from([(dt.int32, torch.int32), (dt.int64, torch.int64), (dt.float32, torch.float32)]),
    st.booleans(),
)
def test_pad_sequence_equals_torchs(rows, dtypes, batch_first):
    conversion = tap.PadSequence(batch_first=batch_first, padding_value=-1)
    expected = pad_sequence([torch.tensor(row, dtype=dtypes[1]) for row in rows[1:]], batch_first, -1)
    torch.testing.assert_close(ta.column(rows, dt.List(dtypes[0]))[1:].to_tensor(conversion), expected)


def test_tensors_are_copies_and_strings_stay_lists():
    frame = ta.dataframe({"a text": ["a"], "class": [True], "score": [0.5], "none": [[]]})
    batch = pickle.loads(pickle.dumps(frame.to_tensor({"none": tap.PadSequence()})))
    assert (batch.a_text, batch[1].dtype, batch.score.dtype) == (["a"], torch.bool, torch.float32)
    assert batch.none.shape == (1, 0)
    frame["score"].to_tensor().zero_()
    assert list(copy.deepcopy(frame)["score"]) == [0.5]


def test_an_encoder_and_a_vocabulary_can_be_pickled():
    encoder = _ta.GPT2BPEEncoder({"a": 0, "b": 2, "ab": 5}, {"a+b": 0}, "+", {}, True)
    encoder, vocab = pickle.loads(pickle.dumps((encoder, _ta.Vocab(["<unk>", "5"], 0))))
    tokens = functional.bpe_tokenize(encoder, ["abb"])
    assert (list(tokens), list(functional.lookup_indices(vocab, tokens))) == ([["5", "2"]], [[1, 0]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda frame: frame["typo"], KeyError, "It has 'text', 'label', 'ids'"),
        (lambda frame: frame.drop(["typo"]), KeyError, "no column 'typo'"),
        (lambda frame: frame.__setitem__("new", [1]), ValueError, "1 rows, but the frame has 3"),
        (lambda frame: frame.to_tensor(), TypeError, "PadSequence"),
        (lambda frame: frame[["label"]].to_tensor({"typo": tap.PadSequence()}), KeyError, "'typo'"),
        (lambda frame: frame["text"].str.split().to_tensor(tap.PadSequence()), TypeError, "list of numbers"),
        (lambda frame: ta.column([1, None]).to_tensor(), TypeError, "Fill nulls"),
        (lambda frame: ta.dataframe([("no label",)], columns=["text", "label"]), TypeError, "name each cell"),
        (lambda frame: ta.dataframe(["ab"], columns=["a", "b"]), TypeError, "name each cell"),
        (lambda frame: ta.dataframe([("a", 1)]), TypeError, "name each cell"),
        (lambda frame: ta.DataFrame({"a": [1]}), TypeError, "call dataframe"),
        (lambda frame: _ta.Vocab(["a"], -1), ValueError, "default index"),
        (lambda frame: _ta.GPT2BPEEncoder({"a": 0}, {"a a": 0}, "+", {}, True), ValueError, "joined by"),
        (lambda frame: functional.bpe_tokenize("whitespace", frame["text"]), TypeError, "tp.tokenize"),
        (lambda frame: frame.groupby, AttributeError, "has no groupby. Use pyarrow"),
        (lambda frame: frame.text, AttributeError, r'Use frame\["text"\]'),
        (lambda frame: frame["ids"].list[0], TypeError, "Use slice.*column.map"),
        (lambda frame: frame["text"].str[:2], TypeError, "Use slice.*column.map"),
        (lambda frame: frame["label"] - 1, TypeError, "Use column.map"),
        (lambda frame: frame["ids"].list.vmap, AttributeError, "has no vmap. Use column.map"),
    ],
)
def test_a_wrong_call_says_what_to_do(call, error, message, frame):
    with pytest.raises(error, match=message):
        call(frame)


@pytest.mark.parametrize(
    "name",
    [
        ".me",
        ".functional.bucketize",
        ".dtypes.Map",
        ".pytorch.PackedList",
        ".pytorch.rec.Dense",
        ".scope.Scope",
    ],
)
def test_an_absent_name_names_its_replacement(name):
    module, _, name = f"textprep.compat.torcharrow{name}".rpartition(".")
    with pytest.raises(ImportError, match=f"has no {name}. Use "):
        exec(f"from {module} import {name}", {})


def test_the_manual_lists_only_names_that_exist():
    page = (Path(__file__).parents[2] / "docs/guides/migrate-from-torchtext.md").read_text(encoding="utf-8")
    table = page.partition("\n## TorchArrow\n")[2].partition("\n### ")[0]
    names = re.findall(r"`([\w.]+)`", "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE)))
    assert len(names) > 30
    scope = vars(ta) | {"frame": ta.dataframe(), "str": ta.column([]).str, "list": ta.column([]).list}
    for name in names:
        eval(name, scope)


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["torcharrow", "torchtext"])
def test_either_import_gives_pipes_their_dataframe(layer):
    code = f"import textprep.compat.{layer}, torch; pipe = torch.utils.data.datapipes.iter.IterableWrapper"
    code += "; assert list(next(iter(pipe([[1]]).dataframe(columns=['a'])))) == [(1,)]"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_example_learns(encoder_and_vocab, tmp_path, monkeypatch, capsys):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    transformers.RobertaModel(transformers.RobertaConfig(vocab_size=50265, **sizes)).save_pretrained(
        tmp_path / "model"
    )
    monkeypatch.setattr(hub, "model_folder", lambda name: tmp_path / "model")
    for seed, (split, rows) in enumerate([("train", 400), ("dev", 50)]):
        lines = [f"{text} \t{int(label == 'good')}\n" for text, label in tiny.reviews(rows, seed)]
        write(tmp_path, {f"{split}.tsv": "sentence\tlabel\n" + "".join(lines)})
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "--epochs", "4", "--learning-rate", "5e-3"])
    runpy.run_path(example.__file__, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-4]) >= 0.95
