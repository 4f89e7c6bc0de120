import io
import json
import subprocess
import sys
from collections import Counter, defaultdict

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given, settings, strategies as st

import textprep as tp
from tests import tiny
from tests.splitting import read_and_split
from textprep.cli.inspect_text import render
from textprep.cli.main import main
from textprep.data.inspection import duplicates

FAULTY = (
    "id;text;label\n"
    "1;a warm film;good\n"
    "2;dull plot;bad\n"
    "3;A  warm film ;Good\n"
    "4;;bad\n"
    "5;dull plot;good\n"
    "6;café cast;\n"
    "7;dull plot;bad\n"
)


@pytest.fixture
def inspect(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)

    def run(content, name="a.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        summary = tp.inspect(name, model=tiny_model, **options)
        assert json.loads(json.dumps(summary, allow_nan=False)) == summary
        assert all(line.isprintable() for line in render(summary).split("\n"))
        return summary

    return run


def test_a_faulty_file(inspect):
    summary = inspect(FAULTY.encode("utf-16"))
    assert summary["layout"] == {
        "format": "csv",
        "encoding": "utf-16",
        "delimiter": ";",
        "quoted": True,
        "header": True,
    }
    assert summary["columns"] == {
        "all": ["id", "text", "label"],
        "text": "text",
        "pair": None,
        "labels": ["label"],
    }
    assert (summary["rows"], summary["task"], summary["cannot_train"]) == (7, "classification", None)
    assert summary["classes"] == {"good": 3, "bad": 2}
    assert summary["no_text"] == {"rows": 1, "places": ["a.csv, line 5"]}
    assert summary["no_label"] == {"rows": 1, "places": ["a.csv, line 7"]}
    assert (summary["duplicates"]["texts"], summary["duplicates"]["rows"]) == (2, 5)
    assert summary["conflicts"]["examples"] == [
        {
            "texts": ["dull plot"],
            "rows": 3,
            "labels": [
                {"label": "bad", "rows": 2, "places": ["a.csv, line 3", "a.csv, line 8"]},
                {"label": "good", "rows": 1, "places": ["a.csv, line 6"]},
            ],
        }
    ]
    assert "bad: a.csv, lines 3, 8" in render(summary)


def test_it_agrees_with_training(inspect, tiny_model):
    summary = inspect(FAULTY)
    recipe, split = read_and_split("a.csv", model=tiny_model, dev_fraction=0)
    rows = pa.Table.from_batches(split.train.frames())
    assert summary["classes"] == Counter(recipe.task.labels[n] for n in rows["label"].to_pylist())
    vocab = list(recipe.preprocessor.tokenizer.vocab)
    assert summary["examples"][0]["tokens"] == [vocab[n] for n in rows["input_ids"][0].as_py()]


def test_lengths_are_those_of_the_tokenizers_library(inspect, tmp_path, tiny_model):
    rows = [*tiny.reviews(300), ("dull " * 5000, "bad")]
    tiny.write_csv(tmp_path / "a.csv", rows)
    reference = tokenizers.Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    lengths = np.array([len(reference.encode(text)) for text, _ in rows])

    tokens = inspect(None, max_length=8)["tokens"]
    assert tokens["truncated_rows"] == (lengths > 8).sum()
    assert tokens["truncated_share"] == (lengths > 8).mean()
    assert [tokens["lengths"][name] for name in ("min", "median", "max")] == np.percentile(
        lengths, [0, 50, 100]
    ).tolist()
    assert 5 < len(tokens["histogram"]) <= 12
    assert sum(entry["rows"] for entry in tokens["histogram"]) == len(rows)
    for entry in tokens["histogram"]:
        assert entry["rows"] == ((entry["from"] <= lengths) & (lengths <= entry["to"])).sum()


def test_scores_and_pairs(inspect):
    summary = inspect("sentence1;sentence2;score\na b;c d;1,5\na b;c d;1,50\na b;e f;4\na b;e f;-1\n")
    assert summary["task"] == "regression"
    assert summary["scores"] == {"min": -1, "mean": 1.5, "max": 4}
    assert summary["duplicates"]["texts"] == 2
    assert [example["texts"] for example in summary["conflicts"]["examples"]] == [["a b", "e f"]]


def test_the_order_of_several_labels_is_no_conflict(inspect):
    summary = inspect("text,labels\none,a|b\none,b|a\ntwo,a\ntwo,a|c\n", label_separator="|")
    assert summary["classes"] == {"a": 4, "b": 2, "c": 1}
    assert [example["texts"] for example in summary["conflicts"]["examples"]] == [["two"]]


def test_unlabelled_standard_input(inspect, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"text": "so dull"}\n' * 3)))
    summary = inspect(None, "-")
    assert (summary["files"], summary["layout"]["format"]) == (["standard input"], "jsonl")
    assert summary["task"] is summary["classes"] is None
    assert "--label-column" in summary["cannot_train"]
    assert (summary["duplicates"]["rows"], summary["conflicts"]["rows"]) == (3, 0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("text,label\n", "No row has both"),
        ("text,label\nfine film,\n", "No row has both"),
        ("text,label\n,good\n", "No row has both"),
        ("text,label\nfine film,-1\ndull film,-1\n", "the same label"),
        ("text,score\n" + "".join(f"film {n},{n}.5\n" for n in range(20)) + "odd,n/a\n", "line 22"),
    ],
)
def test_a_file_that_cannot_be_trained_on_is_still_shown(inspect, content, reason):
    summary = inspect(content)
    assert summary["rows"] == content.count("\n") - 1
    assert reason in summary["cannot_train"]
    assert reason in render(summary)


def test_a_misspelt_column_is_an_error(inspect):
    with pytest.raises(tp.TextprepError, match="Did you mean 'label'"):
        inspect(FAULTY, label_column="lable")


def test_workbooks_and_prepared_files(inspect, tiny_model):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Reviews"
    for row in [("text", "label"), ("a warm film", "good"), ("a dull film", "bad"), ("a dull film", "bad")]:
        workbook.active.append(row)
    workbook.save("a.xlsx")
    summary = inspect(None, "a.xlsx")
    assert summary["layout"] == {"format": "xlsx", "sheet": "Reviews", "header": True}
    assert "a.xlsx, rows 3, 4" in render(summary)

    tp.prepare("a.xlsx", "a.parquet", model=tiny_model, max_length=4)
    summary = inspect(None, "a.parquet")
    assert summary["layout"] == {"format": "parquet"}
    assert (summary["tokens"]["max_length"], summary["tokens"]["truncated_rows"]) == (4, 3)


def test_control_characters_are_shown_as_escapes(inspect):
    odd = "red\x1b[31m\x9b\u202e\r\nnext"
    rows = [{"text": odd, "label": odd, odd: 1}, {"text": odd, "label": "plain", odd: 2}]
    summary = inspect(json.dumps(rows), "a.json")
    assert odd in summary["classes"]
    assert r"red\x1b[31m\x9b\u202e\r\nnext" in render(summary)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from(["a", "b", None])), min_size=1, max_size=80))
def test_duplicates_equal_a_plain_count_however_they_are_partitioned(tmp_path_factory, tiny_model, rows):
    path = tmp_path_factory.mktemp("rows") / "a.parquet"
    texts, labels = [f"film {n}" for n, _ in rows], pa.array([label for _, label in rows], pa.string())
    pq.write_table(pa.table({"text": texts, "label": labels}), path)
    groups = defaultdict(list)
    for text, label in rows:
        groups[text].append(label)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duplicates, "PARTITION_ROWS", 7)
        summary = tp.inspect(path, model=tiny_model)
    for name, sizes in {
        "duplicates": [len(group) for group in groups.values() if len(group) > 1],
        "conflicts": [len(group) for group in groups.values() if {"a", "b"} <= set(group)],
    }.items():
        assert (summary[name]["texts"], summary[name]["rows"]) == (len(sizes), sum(sizes))
        assert [example["rows"] for example in summary[name]["examples"]] == sorted(sizes, reverse=True)[:5]


def test_duplicates_far_apart_in_two_files(tmp_path, tiny_model):
    tiny.write_csv(tmp_path / "1.csv", [(f"film {n}", n % 2) for n in range(20_000)])
    tiny.write_csv(tmp_path / "2.csv", [("film 0", 1)])
    (example,) = tp.inspect(tmp_path, model=tiny_model)["conflicts"]["examples"]
    assert [entry["places"] for entry in example["labels"]] == [
        [f"{tmp_path / f'{n}.csv'}, line 2"] for n in (1, 2)
    ]


def test_the_command_prints_json_and_imports_no_torch(inspect, tiny_model, capsys):
    summary = inspect(FAULTY)
    arguments = ["inspect", "a.csv", "--model", str(tiny_model)]
    assert main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == summary

    code = f"import sys, textprep.cli.main as cli; cli.main({arguments}); assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", code], capture_output=True, check=True, encoding="utf-8"
    )
    assert done.stdout == render(summary) + "\n"
