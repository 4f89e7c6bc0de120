"""The code at the top of a card gives textprep's answers, with the real libraries."""

import random
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
import transformers

import textprep as tp
from tests import tiny
from textprep.base.storage import read_json, write_json
from textprep.data.folded_steps import fold_steps, unfolded_steps
from textprep.data.preprocessor import Preprocessor

LONG = " ".join(text for text, _ in tiny.reviews(12, seed=3))
TEXTS = ["A LOVELY ﬁlm", "dull 12 <pad>", "query: the COLD plot", LONG, LONG[:70].upper() + " great"]
FOLDED = [{"step": "normalize", "form": "NFKC"}, "lower", {"step": "replace", "old": "l", "new": "ll"}]
MIXED = [*FOLDED, {"step": "replace", "pattern": r"(\d)+", "new": r"superb \1"}, *FOLDED[1:]]


def rows(count, seed, label=lambda row, text, label: label if row % 7 else "other"):
    pairs = tiny.reviews(count, seed)
    return {"text": [text for text, _ in pairs], "label": [label(n, *pair) for n, pair in enumerate(pairs)]}


FRESH = rows(600, seed=5)


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def check_card(folder, model=None, texts=TEXTS):
    """Run the card's first block of code, and compare its answers with those of `model`."""
    code = re.search(r"```python\n(.*?)```", card_of(folder), re.DOTALL)[1]
    assert "import textprep" not in code
    exec(code, names := {"MODEL": str(folder)})
    model = tp.load_model(model or folder)
    ours = model.predict(texts)["prediction"].to_pylist()
    theirs = [names["predict"](*([text] if isinstance(text, str) else text)) for text in texts]
    if "score" in names:
        assert theirs == pytest.approx(ours, abs=1e-4)
        return
    assert [answer for answer, _ in theirs] == ours
    expected = model._predictor.spec.task.answer_probabilities(model.probabilities(texts))
    assert [probability for _, probability in theirs] == pytest.approx(expected, abs=1e-5)
    assert np.ptp(expected) > 1e-4  # Else any code would agree.


def edit_record(folder, **entries):
    write_json(folder / "textprep.json", read_json(folder / "textprep.json") | entries)


@pytest.fixture(scope="module")
def lively(tiny_model, tmp_path_factory):
    """An encoder whose answers depend on every token, even without training."""
    folder = tmp_path_factory.mktemp("lively")
    tokenizer = tp.load_tokenizer(tiny_model)
    tiny.save_random(
        folder, "roberta", vocab_size=len(tokenizer.vocab), num_hidden_layers=1, initializer_range=0.4
    )
    tokenizer.save(folder)
    return folder


@pytest.fixture
def fitted(train, lively, tmp_path):
    def run(data=None, **settings):
        defaults = {"method": "fine-tune", "model": lively, "max_steps": 3, "max_length": 24}
        train(data or rows(60, seed=0), **defaults | {"learning_rate": 1e-4, "dev_fraction": 0.2} | settings)
        return tmp_path / "run/model"

    return run


@pytest.mark.parametrize(
    ("keep", "steps"), [("all", MIXED), ("both", FOLDED), ("tail", [])], ids=["windows", "both", "tail"]
)
def test_transformers_reads_texts_as_textprep_does(fitted, keep, steps):
    folder = fitted(keep=keep, text_steps=steps)
    check_card(folder)
    assert ("pipeline(" in card_of(folder)) == (steps != MIXED)
    assert ("def clean" in card_of(folder)) == (steps == MIXED)


def test_pairs_with_a_numeric_label(fitted):
    data = rows(60, seed=0, label=lambda row, text, label: len(text) / 7)
    folder = fitted(data | {"other": data["text"][::-1]}, pair_column="other", keep="both", text_steps=MIXED)
    check_card(folder, texts=[*zip(TEXTS, TEXTS[::-1], strict=True), (LONG, LONG)])


def test_a_calibrated_threshold_for_several_labels_survives_an_update(fitted, train, tmp_path):
    def labels(row, text, label):
        return [label, "extra"][: 1 + (row % 3 == 0)]

    source = fitted(rows(90, 0, labels))
    assert tp.calibrate(source, rows(200, 1, labels), tmp_path / "copy")["temperature"] != 1
    check_card(tmp_path / "copy")
    train(rows(90, 0, labels), "update", model=tmp_path / "copy", max_steps=1, dev_fraction=0)
    thresholds = [read_json(x / "textprep.json")["threshold"] for x in (tmp_path / "copy", source)]
    assert read_json(tmp_path / "update/model/textprep.json")["threshold"] == thresholds[0] != thresholds[1]


def test_the_temperature_is_in_a_copys_weights_and_is_never_applied_twice(
    finished_run, reviews_csv, tmp_path
):
    source, copy = finished_run, tmp_path / "copy"
    data = rows(300, 5, label=lambda row, text, label: label if row % 3 else "bad")
    temperature = tp.calibrate(source, data, copy)["temperature"]
    assert abs(np.log(temperature)) > 0.1
    expected = tp.load_model(source).probabilities(TEXTS[:3]) ** (1 / temperature)
    expected /= expected.sum(axis=1, keepdims=True)
    theirs = transformers.pipeline("text-classification", str(copy))(TEXTS[:3])
    assert [one["score"] for one in theirs] == pytest.approx(expected.max(axis=1), abs=1e-5)
    assert tp.calibrate(copy, data, tmp_path / "again")["temperature"] == pytest.approx(1, abs=1e-3)
    for folder in (copy, tmp_path / "again"):
        assert tp.load_model(folder).probabilities(TEXTS[:3]) == pytest.approx(expected, abs=1e-3)
    assert tp.evaluate(copy, reviews_csv)["seen_rows"] == tp.evaluate(source, reviews_csv)["seen_rows"] > 0


def test_the_cards_code_merges_labels_before_it_applies_the_temperature(fitted, tmp_path):
    tp.calibrate(fitted(), FRESH, tmp_path / "merged", rename_labels={"other": "bad"})
    check_card(tmp_path / "merged")


def test_another_tools_decoder_is_calibrated_in_its_weights(tiny_model, tmp_path):
    """Its head has no bias, and its labels have no names."""
    tokenizer = tp.load_tokenizer(tiny_model)
    sizes = {"vocab_size": len(tokenizer.vocab), "num_hidden_layers": 1, "pad_token_id": 1}
    tiny.save_random(tmp_path / "start", "gpt2", "AutoModelForSequenceClassification", **sizes)
    tokenizer.save(tmp_path / "start")
    data = rows(60, 0, label=lambda row, text, label: f"LABEL_{row % 2}")
    temperature = tp.calibrate(tmp_path / "start", data, tmp_path / "copy")["temperature"]
    before, after = (tp.load_model(tmp_path / name).probabilities(TEXTS) for name in ("start", "copy"))
    assert np.diff(np.log(after)) * temperature == pytest.approx(np.diff(np.log(before)), abs=1e-3)
    assert read_json(tmp_path / "copy/textprep.json")["temperature"] == 1 != temperature
    check_card(tmp_path / "copy")


def test_the_card_has_the_thresholds_that_predict_uses(finished_run, tmp_path):
    data = rows(600, 5, label=lambda row, text, label: label)
    result = tp.calibrate(finished_run, data, tmp_path / "copy")
    promise = result["max_errors"][2]
    assert f"| 5% | {promise['threshold']} | {promise['answered']:.1%} |" in card_of(tmp_path / "copy")
    tp.calibrate(tmp_path / "copy", data, tmp_path / "again")
    card = card_of(tmp_path / "again")
    assert card.count("| 5% |") == card.count("def predict") == 1


def test_a_released_calibrated_copy_passes_its_temperature_on(tmp_path):
    source = tiny.SAMPLES.with_name("samples-44d0f69") / "calibrated"
    texts = tp.predict(source, source.with_name("fresh.csv"))["text"].to_pylist()[:5]
    result = tp.calibrate(source, source.with_name("fresh.csv"), tmp_path / "copy", fresh_rows=True)
    assert result["temperature"] == pytest.approx(
        read_json(source / "textprep.json")["temperature"], rel=0.01
    )
    expected = tp.load_model(source).probabilities(texts)
    assert tp.load_model(tmp_path / "copy").probabilities(texts) == pytest.approx(expected, abs=1e-3)
    assert "Only textprep applies" not in card_of(tmp_path / "copy")


@pytest.mark.slow
def test_an_onnx_export_holds_a_stored_temperature_and_a_later_one(fitted, tmp_path):
    source, export, copy = fitted(keep="all", text_steps=MIXED), tmp_path / "export", tmp_path / "copy"
    edit_record(source, temperature=0.2, reads_whole_texts=False)  # As an earlier release stored a copy.
    tp.export(source, export)
    check_card(export, source, [*TEXTS, LONG * 5])
    temperature = tp.calibrate(export, FRESH, copy)["temperature"]
    edit_record(source, temperature=0.2 * temperature)
    check_card(copy, source)
    assert "temperature." not in card_of(export) + card_of(copy)
    assert len(tp.select(copy, TEXTS, count=2)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "pooling"), [("bert", "mean"), ("modernbert", "cls"), ("electra", "mean")])
def test_sentence_transformers_encodes_a_text_as_its_logits(fitted, tiny_model, tmp_path, kind, pooling):
    from sentence_transformers import SentenceTransformer

    start, export = tmp_path / "start", tmp_path / "export"
    tokenizer = tp.load_tokenizer(tiny_model)
    tiny.save_random(start, kind, vocab_size=len(tokenizer.vocab))
    tokenizer.save(start)
    write_json(start / "modules.json", [{"path": "pooling", "type": "Pooling"}])
    write_json(start / "pooling/config.json", {"pooling_mode": pooling})
    write_json(start / "sentence_bert_config.json", {"do_lower_case": True})
    if kind == "bert":
        prompts = {"prompts": {"query": "A: "}, "default_prompt_name": "query"}
        write_json(start / "config_sentence_transformers.json", prompts)
    steps = [] if kind == "bert" else FOLDED
    source = fitted(method="few-shot", model=start, keep="all", max_length=32, text_steps=steps)
    edit_record(source, temperature=1.7)
    tp.export(source, export, format="sentence-transformers")

    ours = tp.load_model(source)._predictor
    logits = ours.logits(ours.encode([pa.array(TEXTS[:3])]))
    assert SentenceTransformer(str(export)).encode(TEXTS[:3]) == pytest.approx(logits, abs=1e-4)
    check_card(export, source)
    assert "library_name: sentence-transformers" in card_of(export)
    assert "load_model" not in card_of(export)


def test_an_export_with_subfolders_replaces_only_its_own_files(fitted, finished_run, tmp_path):
    source, export = fitted(method="few-shot"), tmp_path / "export"
    for _ in range(2):
        tp.export(source, export, format="sentence-transformers")
    (export / "3_Dense/config.json").write_text("{}")
    with pytest.raises(tp.TextprepError, match="may hold your own work"):
        tp.export(source, export, format="sentence-transformers")
    (export / "3_Dense/notes.txt").write_text("mine")
    tp.export(source, export, format="sentence-transformers", overwrite=True)
    assert read_json(export / "3_Dense/config.json")["out_features"] == 3
    assert (export / "3_Dense/notes.txt").exists()

    with pytest.raises(tp.TextprepError, match="an export for sentence-transformers"):
        tp.predict(export, TEXTS)
    with pytest.raises(tp.TextprepError, match="transformers opens it as it is"):
        tp.export(finished_run, tmp_path / "no", format="sentence-transformers")
    with pytest.raises(tp.TextprepError, match="--int8 is for ONNX"):
        tp.export(source, tmp_path / "no", format="sentence-transformers", int8=True)


def test_textprep_applies_folded_steps_once_even_after_transformers_has_saved_them(fitted, lively, tmp_path):
    folder = fitted(text_steps=FOLDED)
    plain, loaded = tp.load_tokenizer(lively), tp.load_tokenizer(folder)
    assert (loaded.fingerprint, loaded.backend) == (plain.fingerprint, plain.backend)
    expected = tp.load_model(folder).probabilities(TEXTS[:3])
    pipeline = transformers.pipeline("text-classification", str(folder))
    for target in (tmp_path / "without-a-record", shutil.copytree(folder, tmp_path / "with-one")):
        pipeline.save_pretrained(target)
        assert tp.load_model(target).probabilities(TEXTS[:3]) == pytest.approx(expected, abs=1e-6)


PIECES = [*"ΣΣσİßﬁÉé\u0301'.!lL😀中①", " ", " ", "\n", "\xa0", "The", "film", "<PAD>", "<pad>", "[SEP]"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-bert/bert-base-cased"])
def test_a_tokenizer_with_folded_steps_gives_our_ids(name, tmp_path):
    generator = random.Random(0)
    texts = ["".join(generator.choices(PIECES, k=generator.randint(1, 9))) for _ in range(2000)]
    replacements = [{"step": "replace", "old": old, "new": new} for old, new in [("!", " ! "), (".", "")]]
    steps = [*replacements, {"step": "lower"}, {"step": "normalize", "form": "NFKC"}]
    ours = Preprocessor(tp.load_tokenizer(name), 512, "head", steps)
    ours.tokenizer.save(tmp_path)
    fold_steps(ours, tmp_path)
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert theirs(texts)["input_ids"] == ours([pa.array(texts)]).to_pylist()


def test_steps_stay_out_of_a_tokenizer_that_finds_tokens_before_it_normalizes(tiny_model):
    tokenizer = tp.load_tokenizer(tiny_model, control_tokens=True)
    assert unfolded_steps(Preprocessor(tokenizer, 9, "head", [{"step": "lower"}])) == [{"step": "lower"}]
