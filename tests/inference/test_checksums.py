"""A damaged or incomplete model folder is refused, and one that was changed on purpose still loads."""

import shutil

import pyarrow as pa
import pytest
import transformers

import textprep as tp
from tests import tiny
from textprep.data.splits.history import FILE_NAME, History


@pytest.fixture
def fresh(tmp_path):
    return tiny.write_csv(tmp_path / "fresh.csv", tiny.reviews(300, seed=5))


def zero_the_tail(path):
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))


@pytest.mark.parametrize("method", ["ngrams", "few-shot", "fine-tune"])
def test_zeroed_weights_are_an_error_that_names_the_file(tiny_model, reviews_csv, tmp_path, method):
    tp.train(reviews_csv, out=tmp_path, model=tiny_model, method=method)
    zero_the_tail(tmp_path / "model/model.safetensors")
    with pytest.raises(tp.TextprepError, match=r"model\.safetensors is damaged"):
        tp.load_model(tmp_path)


@pytest.mark.parametrize("kind", ["roberta", "electra"])
def test_zeroed_weights_are_no_start_for_other_models(train, tmp_path, kind):
    train(model=tiny.save_other_encoder(tmp_path / kind, kind), max_steps=1)
    zero_the_tail(tmp_path / "run/model/model.safetensors")
    for load in (tp.load_encoder, lambda run: train(model=run, out="update")):
        with pytest.raises(tp.TextprepError, match=r"model\.safetensors is damaged"):
            load(tmp_path / "run")


@pytest.mark.slow
def test_an_export_is_refused_if_it_is_damaged_or_has_lost_its_record(finished_run, fresh, tmp_path):
    tp.calibrate(finished_run, fresh, tmp_path / "renamed", rename_labels={"good": "praise"})
    tp.export(tmp_path / "renamed", tmp_path / "export")
    graph = shutil.copytree(tmp_path / "export", tmp_path / "damaged") / "model.onnx"
    content = bytearray(graph.read_bytes())
    content[len(content) // 2] ^= 1
    graph.write_bytes(content)
    with pytest.raises(tp.TextprepError, match=r"model\.onnx is damaged"):
        tp.load_model(graph.parent)
    for folder in (tmp_path / "renamed", tmp_path / "export"):
        (folder / "textprep.json").unlink()
        with pytest.raises(tp.TextprepError, match=r"has lost its textprep\.json"):
            tp.load_model(folder)


def test_a_model_that_keeps_both_ends_needs_its_record(train, tmp_path):
    train(keep="both", max_steps=1)
    (tmp_path / "run/model/textprep.json").unlink()
    for load in (tp.load_model, lambda run: train(model=run, out="update")):
        with pytest.raises(tp.TextprepError, match=r"has lost its textprep\.json"):
            load(tmp_path / "run")


def test_a_further_trained_model_loads_but_inherits_no_promise(finished_run, fresh, tmp_path):
    folder = tmp_path / "calibrated"
    tp.calibrate(finished_run, fresh, folder)
    (folder / "README.md").write_text("Our own card.")
    tp.predict(folder, ["dull"], max_error=0.1)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        shutil.copytree(folder, tmp_path / "a")
    )
    model.classifier.out_proj.bias.data += 0.1
    for target in (folder, tmp_path / "beside"):
        model.save_pretrained(target)
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(target)
        assert tp.predict(target, ["dull"])["prediction"].to_pylist() == ["bad"]
        with pytest.raises(tp.TextprepError, match="calibrate"):
            tp.predict(target, ["dull"], max_error=0.1)


def test_row_keys_that_are_cut_short_or_changed_are_an_error(finished_run, tmp_path):
    whole = (finished_run / FILE_NAME).read_bytes()
    keys = History((finished_run / FILE_NAME,)).all_keys()
    assert pa.ipc.open_stream(whole).read_all().num_rows == len(keys)  # Earlier releases read it like this.
    path = tmp_path / FILE_NAME
    middle = len(whole) // 2
    for damaged in (whole[:-12], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(tp.TextprepError, match=r"row-keys\.arrow is damaged"):
            History((path,)).all_keys()
