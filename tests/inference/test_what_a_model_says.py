"""What a model's own files say about it is followed, or the model is refused."""

import copy
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

import textprep as tp
from tests import tiny
from tests.splitting import read_and_split
from textprep.model.devices import _tf32
from textprep.steps.ragged import Ragged

TEXTS = ["a WARM film", "the plot is very dull and the cast is tired"]
IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.fixture
def classifier(tiny_model, tmp_path):
    """Save a classifier as transformers does, and then change entries of its config. None removes one."""

    def save(outputs, kind="roberta", **changes):
        tokenizer = tp.load_tokenizer(tiny_model)
        folder = tmp_path / "hub"
        sizes = {"vocab_size": len(tokenizer.vocab), "num_labels": outputs}
        sizes |= {"bos_token_id": 0, "eos_token_id": 2}
        tiny.save_random(folder, kind, "AutoModelForSequenceClassification", **sizes)
        tokenizer.save(folder)
        config = json.loads((folder / "config.json").read_text(encoding="utf-8")) | changes
        (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
        return folder

    return save


def logits_in_transformers(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    rows = tp.encode(TEXTS, tp.load_tokenizer(folder)).to_pylist()
    return torch.cat([model(torch.tensor([ids])).logits for ids in rows]).detach()


@pytest.mark.parametrize("changes", [{}, {"problem_type": "regression"}])
def test_a_lone_output_gives_the_score_of_transformers_pipeline(classifier, changes):
    folder = classifier(1, **changes)
    expected = [
        answer["score"] for answer in transformers.pipeline("text-classification", str(folder))(TEXTS)
    ]
    assert tp.predict(folder, TEXTS)["prediction"].to_pylist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"sbert_ce_default_activation_function": IDENTITY},
        {"sentence_transformers": {"activation_fn": IDENTITY}},
    ],
)
def test_a_cross_encoder_names_its_own_activation(classifier, changes):
    folder = classifier(1, **changes)
    found = tp.predict(folder, TEXTS)["prediction"].to_pylist()
    assert found == pytest.approx(logits_in_transformers(folder)[:, 0].tolist(), abs=1e-5)


@pytest.mark.parametrize("name", ["Tanh", "LogSigmoid"])
def test_an_activation_that_textprep_lacks_is_refused(classifier, name):
    folder = classifier(1, sentence_transformers={"activation_fn": f"torch.nn.modules.activation.{name}"})
    with pytest.raises(tp.TextprepError, match=f"names the activation .*{name}"):
        tp.predict(folder, TEXTS)


@pytest.mark.parametrize(("changes", "is_kept"), [({}, False), ({"problem_type": "regression"}, True)])
def test_a_regression_keeps_only_a_head_that_gave_scores(classifier, train, caplog, changes, is_kept):
    caplog.set_level("INFO", "textprep")
    rows = {"text": [f"film {n}" for n in range(8)], "score": [n / 8 for n in range(8)]}
    train(rows, model=classifier(1, **changes), max_steps=1, quiet=False)
    assert ("Keeping the model's head" in caplog.text) == is_kept


def test_a_repeated_label_name_is_refused(classifier):
    with pytest.raises(tp.TextprepError, match="gives the name 'a' to more than one output"):
        tp.predict(classifier(3, id2label={"0": "a", "1": "b", "2": "a"}), TEXTS)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("roberta", {"id2label": None, "label2id": None, "num_labels": 3}),
        ("roberta", {"architectures": None}),
        ("gpt2", {"pad_token_id": 1}),
    ],
)
def test_a_sparse_config_loads_as_in_transformers(classifier, kind, changes):
    folder = classifier(3, kind, **changes)
    expected = logits_in_transformers(folder).softmax(-1).numpy()
    np.testing.assert_allclose(tp.load_model(folder).probabilities(TEXTS), expected, atol=1e-5)


def test_a_decoder_without_a_pad_id_is_refused_with_the_fix(classifier):
    with pytest.raises(tp.TextprepError, match="has no pad_token_id"):
        tp.load_model(classifier(3, "gpt2", pad_token_id=None))


@pytest.fixture
def sentence_model(tiny_model, tmp_path):
    def save(pooling, *more_modules, name="encoder", model=tiny_model):
        folder = shutil.copytree(model, tmp_path / name)
        kinds = ["Transformer", "Pooling", *more_modules]
        modules = [
            {"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"}
            for n, kind in enumerate(kinds)
        ]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 9, "do_lower_case": true}')
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
        return folder

    return save


@pytest.mark.parametrize("kind", ["roberta", "mpnet"])
def test_few_shot_follows_sentence_transformers_files(sentence_model, train, tiny_model, tmp_path, kind):
    base = tiny_model if kind == "roberta" else tiny.save_other_encoder(tmp_path / "base", kind)
    train(model=sentence_model("cls_token", model=base), method="few-shot", max_steps=2)
    run = tmp_path / "run/model"
    config = transformers.AutoConfig.for_model(
        **json.loads((run / "config.json").read_text(encoding="utf-8"))["encoder"]
    )
    encoder = transformers.AutoModel.from_pretrained(run, config=config)
    weights = {
        k.split(".")[-1]: v
        for k, v in transformers.modeling_utils.load_state_dict(str(run / "model.safetensors")).items()
        if k.startswith("classifier")
    }
    tp.export(run, tmp_path / "onnx") if kind == "roberta" else shutil.copytree(run, tmp_path / "onnx")
    short, long = tp.encode(tp.lower(TEXTS), tp.load_tokenizer(run), max_length=None).to_pylist()
    assert len(short) < 9 < len(long) <= 16
    for text, windows in zip(TEXTS, [[short], [long[:8] + long[-1:], long[:1] + long[-8:]]], strict=True):
        first = torch.nn.functional.normalize(encoder(torch.tensor(windows)).last_hidden_state[:, 0].detach())
        expected = (weights["weight"] @ (20 * first.mean(0)) + weights["bias"]).softmax(0).numpy()
        for folder in (run, tmp_path / "onnx"):
            np.testing.assert_allclose(tp.load_model(folder).probabilities([text])[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("parts", "named"),
    [(["max_tokens"], "the pooling max_tokens"), (["mean_tokens", "Dense"], "a Dense module")],
)
def test_an_embedding_that_textprep_cannot_give_is_refused(sentence_model, reviews_csv, parts, named):
    folder = sentence_model(*parts, "Normalize")
    with pytest.raises(tp.TextprepError, match=named):
        tp.audit(reviews_csv, model=folder)
    with pytest.raises(tp.TextprepError, match=f"{named}.*--method fine-tune"):
        read_and_split(reviews_csv, model=folder, method="few-shot")
    read_and_split(reviews_csv, model=folder, method="fine-tune")
    read_and_split(reviews_csv, version=3, model=folder, method="few-shot")  # As such a run began.


def shown(preprocessor, text):
    """Return each window of the text, as the model gets it."""
    rows = Ragged.of(preprocessor([pa.array([text])]), "")
    rows = preprocessor.windows.split(rows)[0] if preprocessor.windows else rows
    return tp.decode(rows.to_arrow(), preprocessor.tokenizer).to_pylist()


@pytest.mark.parametrize(("name", "prefix"), [("e5-small-v2", "query: "), ("prompted", "a plot: ")])
def test_a_prefix_and_lower_case_are_followed_beside_the_users_steps(
    sentence_model, train, tmp_path, name, prefix
):
    folder = sentence_model("mean_tokens", name=name)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 16, "do_lower_case": true}')
    if name == "prompted":
        stated = {"prompts": {"sort": "A plot: ", "other": "no"}, "default_prompt_name": "sort"}
        (folder / "config_sentence_transformers.json").write_text(json.dumps(stated))
    steps = [{"step": "replace", "old": "COLD", "new": "WARM"}]
    train(model=folder, method="few-shot", max_steps=1, dev_fraction=0.2, text_steps=steps)
    train(model=tmp_path / "run", out="more", max_steps=1)
    for run in ("run", "more"):
        preprocessor = tp.load_model(tmp_path / run, text_steps=steps)._predictor.spec.preprocessor
        for text in ("a COLD film", f"{preprocessor.prefix}a warm film"):
            assert shown(preprocessor, text) == [f"{prefix}a warm film"]
        windows = shown(preprocessor, "the film " * 20)
        assert len(windows) > 2 and all(window.startswith(prefix) for window in windows)


def test_only_a_new_run_on_the_embedding_has_the_prefix(sentence_model, reviews_csv, tmp_path):
    folder = sentence_model("mean_tokens", name="e5-small-v2")
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    tp.prepare(reviews_csv, tmp_path / "rows.parquet", model=folder)
    for settings, expected in [
        ({"method": "few-shot"}, "query: the film"),
        ({"method": "few-shot", "version": 3}, "the film"),
        ({"method": "fine-tune"}, "the FILM"),
    ]:
        assert shown(
            read_and_split(reviews_csv, model=folder, **settings).recipe.preprocessor, "the FILM"
        ) == [expected]
    plain, prepared = (
        read_and_split(rows, model=folder, method="few-shot").split.sample.ids
        for rows in (reviews_csv, tmp_path / "rows.parquet")
    )
    assert prepared == plain


def test_a_newer_sentence_encoder_has_its_length_in_its_tokenizer(sentence_model, reviews_csv):
    folder = sentence_model("mean_tokens")
    (folder / "sentence_bert_config.json").write_text("{}")
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 20}')
    preprocessor = read_and_split(reviews_csv, model=folder, method="few-shot").recipe.preprocessor
    assert (preprocessor.max_length, preprocessor.keep) == (20, "all")


def test_the_english_encoder_on_other_text_names_the_multilingual_one(caplog):
    rows = {"text": ["Paket saya belum sampai juga", "Tolong kembalikan uang saya"], "label": ["a", "b"]}
    read_and_split(rows, method="few-shot", model="sentence-transformers/all-MiniLM-L6-v2")
    assert "Give --model sentence-transformers/paraphrase-multilingual" in caplog.text


def test_a_loaded_export_can_be_copied_and_pickled(tmp_path):
    model = tp.load_model(shutil.copytree(tiny.SAMPLES / "onnx-roberta", tmp_path / "onnx"))
    stored = pickle.dumps(model)
    copied = copy.deepcopy(model)
    shutil.rmtree(tmp_path / "onnx")
    for other in (copied, pickle.loads(pickle.dumps(pickle.loads(stored)))):
        assert np.array_equal(other.probabilities(TEXTS), model.probabilities(TEXTS))


def test_a_model_without_torch_gets_advice(finished_run, reviews_csv):
    script = "import sys; sys.modules['torch'] = None; from textprep.cli.main import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", script, "predict", finished_run, reviews_csv], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "pip install ." in done.stderr and "textprep export" in done.stderr


def test_a_missing_folder_is_named_first(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(tp.TextprepError, match=r"^There is no folder 'wrun/model'"):
        tp.predict("wrun/model", TEXTS)


@pytest.mark.parametrize("before", ["highest", "high", "medium"])
@pytest.mark.parametrize("allowed", [True, False])
def test_the_callers_tf32_settings_are_left_as_they_were(before, allowed, request):
    def state():
        return torch.get_float32_matmul_precision(), torch.backends.mkldnn.matmul.fp32_precision

    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(before)
    expected = state()
    with _tf32(allowed):
        assert torch.backends.cuda.matmul.allow_tf32 == allowed
    assert state() == expected


def test_no_output_replaces_a_file_of_a_model_or_a_run(finished_run, tiny_model, reviews_csv, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    encoder = shutil.copytree(tiny_model, tmp_path / "encoder")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for model, out in [(run, "metrics.json"), (run / "model", "log.jsonl"), (finished_run, "settings.json")]:
        with pytest.raises(tp.TextprepError, match="would be replaced"):
            tp.predict(model, reviews_csv, out=run / out)
    with pytest.raises(tp.TextprepError, match="would be replaced"):
        tp.audit(reviews_csv, out=encoder / "config.json", model=encoder)
    assert {path: path.read_bytes() for path in before} == before
    for _ in range(2):
        assert tp.predict(run, reviews_csv, out=run / "answers.json") == 120


def test_audit_replaces_its_own_file_but_not_corrections(tiny_model, reviews_csv, tmp_path):
    out = tmp_path / "suspects.csv"
    for _ in range(2):
        tp.audit(reviews_csv, out=out, model=tiny_model)
    out.write_text(corrected := out.read_text(encoding="utf-8").replace(",good,", ",bad,", 1))
    with pytest.raises(tp.TextprepError, match="may hold your own work"):
        tp.audit(reviews_csv, out=out, model=tiny_model)
    assert out.read_text(encoding="utf-8") == corrected
