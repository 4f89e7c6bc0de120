import json
import re
import runpy
import sys
from pathlib import Path

import pytest

import textprep as tp
from tests import tiny

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TEXTPREP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


@pytest.fixture
def sst2(tmp_path):
    for split, rows in [("train", 40), ("dev", 10)]:
        lines = [f"{text} \t{int(label == 'good')}\n" for text, label in tiny.reviews(rows)]
        (tmp_path / f"{split}.tsv").write_text("sentence\tlabel\n" + "".join(lines))


def test_sst2_trains_with_the_original_defaults(run, sst2, tiny_model):
    assert run("sst2.py", "--data-dir", ".", "--model", tiny_model, "--out", "run").startswith("SST-2: ")
    settings, metrics = (
        json.loads(Path("run", name).read_text(encoding="utf-8"))
        for name in ("settings.json", "metrics.json")
    )
    assert (settings["batch_size"], settings["num_epochs"], settings["learning_rate"]) == (16, 1, 1e-5)
    assert (metrics["train"]["rows"], metrics["dev"]["rows"]) == (40, 10)
    assert tp.evaluate("run", "dev.tsv")["accuracy"] == metrics["dev"]["accuracy"]


def test_quick_sst2_suits_a_shallow_encoder_with_fp16_weights(run, sst2, tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tiny.GOOD, *tiny.BAD, *tiny.FILLER]
    transformers.BertTokenizer({word: code for code, word in enumerate(words)}).save_pretrained("encoder")
    sizes = {"dim": 16, "hidden_dim": 16, "n_heads": 2, "n_layers": 2, "max_position_embeddings": 64}
    config = transformers.DistilBertConfig(vocab_size=len(words), **sizes)
    transformers.DistilBertModel(config).half().save_pretrained("encoder")
    flags = ["--quick", "--max-steps", "none", "--device", "cpu", "--precision", "fp32"]
    run("sst2.py", "--data-dir", ".", "--model", "encoder", "--out", "run", *flags)
    settings = json.loads(Path("run/settings.json").read_text(encoding="utf-8"))
    expected = {"freeze_layers": 1, "max_steps": None, "device": "cpu", "precision": "fp32", "max_length": 64}
    assert {name: settings[name] for name in expected} == expected
    assert tiny.log_of(tmp_path / "run", "log")[-1]["rows"] == 5 * 40


def test_sst2_without_the_data(run, tiny_model, capsys):
    with pytest.raises(SystemExit, match="2"):
        run("sst2.py")
    assert "--data-dir" in capsys.readouterr().err
    flags = ["--allow-sample", "--quick", "--model", tiny_model, "--freeze-layers", 1, "--max-steps", 2]
    assert "not SST-2" in run("sst2.py", *flags)
    [metrics] = Path("runs").glob("sample-*/metrics.json")
    assert "model-written" in json.loads(metrics.read_text(encoding="utf-8"))["title"]


def test_padded_pairs(run):
    first, *_, last = (float(line.split()[3].rstrip(",")) for line in run("padded_pairs.py").splitlines())
    assert last < first


def test_own_loop_learns_and_saves_its_encoder(run, sst2, tiny_model):
    flags = ["--data-dir", ".", "--model", tiny_model, "--learning-rate", 5e-3, "--num-epochs", 20]
    assert run("own_loop.py", *flags, "--out", "tuned").splitlines()[-1].endswith("dev accuracy 100.0%")
    assert tp.load_encoder("tuned").width == 32


def test_token_tagging_learns_to_tag_new_names(run, tiny_model):
    last = run(
        "token_tagging.py", "--model", tiny_model, "--learning-rate", 5e-3, "--num-epochs", 8
    ).splitlines()[-1]
    words, names = map(float, re.findall(r"([\d.]+)%", last))
    assert words > 80 and names > 50


def test_masked_language_training_learns_and_saves_a_model(run, tiny_model, reviews_csv):
    flags = [
        "--model",
        tiny_model,
        "--device",
        "cpu",
        "--length",
        32,
        "--learning-rate",
        5e-3,
        "--max-steps",
        40,
    ]
    printed = run("masked_language.py", reviews_csv, *flags, "--out", "adapted")
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])
    assert tp.load_encoder("adapted").width == 32
    assert tp.load_tokenizer("adapted").fingerprint == tp.load_tokenizer(tiny_model).fingerprint
