import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import torch
import transformers

import textprep as tp
from tests import noisy, tiny
from textprep.tasks import Classification
from textprep.training.linear import refit_outputs

OLD_CUES = {name: noisy.CUES[name] for name in ("animal", "fruit")}
OLD = noisy.rows(300, seed=0, cues=OLD_CUES, vague=0)
NEW = noisy.rows(100, seed=1, cues={"tool": noisy.CUES["tool"]}, vague=0)
TEST = noisy.rows(150, seed=2, vague=0)
SETTINGS = {"quiet": True, "save_steps": 0}


@pytest.fixture(scope="module", params=["fine-tune", "few-shot"])
def old(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("update")
    start = tiny.save_roberta(folder / "start")
    for name, rows in (("old", OLD), ("new", NEW)):
        pyarrow.csv.write_csv(rows, folder / f"{name}.csv")
    recipe = {"learning_rate": 3e-3, "num_epochs": 6, "dev_fraction": 0.1, "max_length": 40}
    tp.train(folder / "old.csv", out=folder / "run", model=start, method=request.param, **recipe, **SETTINGS)
    return folder


def first_head(data, old, out, **settings):
    """Start an update, and return its metrics and its output layer before the first step."""
    layers = []

    def watch(event):
        if event.kind == "model":
            layers.append(event.model.output_layer.weight.detach().clone())

    settings = SETTINGS | {"dev_fraction": 0.1} | settings
    return tp.train(data, model=old / "run/model", out=out, callbacks=[watch], **settings), layers[0]


def test_labels_that_stay_keep_their_outputs_and_new_ones_start_from_their_rows(old, tmp_path, caplog):
    both = [old / "old.csv", old / "new.csv"]
    _, before = first_head(old / "old.csv", old, tmp_path / "same", max_steps=1)
    metrics, after = first_head(both, old, tmp_path / "run", max_steps=1, learning_rate=1e-9, test=TEST)
    assert torch.equal(after[:2], before)
    assert after[2].abs().sum() > 0
    assert "forget" not in caplog.text

    settings, old_settings = (
        json.loads((x / "run/settings.json").read_text(encoding="utf-8")) for x in (tmp_path, old)
    )
    assert (settings["method"], settings["max_length"]) == (old_settings["method"], 40)
    shared = TEST.filter(pa.compute.not_equal(TEST["label"], "tool"))
    update = metrics["update"]
    assert (update["new_labels"], update["rows"]) == (["tool"], len(shared))
    assert update["old"] == tp.evaluate(old / "run", shared)["accuracy"]
    assert update["new"] == tp.evaluate(tmp_path / "run", shared)["accuracy"]
    assert "Against the old model" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_a_new_output_is_fitted_while_the_others_stay_as_they_are():
    generator = torch.Generator().manual_seed(0)
    targets = np.arange(300) % 3
    features = 4 * torch.eye(3, 8)[targets] + torch.randn(300, 8, generator=generator)
    weight = torch.cat([torch.eye(2, 8), torch.zeros(1, 8)])
    task = Classification(("a", "b", "c"))
    fitted, bias = refit_outputs(
        task, features, targets, weight, torch.zeros(3), is_free=torch.arange(3) == 2
    )
    assert torch.equal(fitted[:2], weight[:2]) and not bias[:2].any()
    assert ((features @ fitted.T + bias).argmax(dim=1).numpy() == targets).mean() > 0.97


def test_a_model_that_runs_in_transformers_gets_a_new_label_too(tmp_path):
    sizes = {"hidden_size": 16, "embedding_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ElectraConfig(intermediate_size=16, id2label=dict(enumerate(OLD_CUES)), **sizes)
    transformers.ElectraForSequenceClassification(config).save_pretrained(tmp_path / "electra")
    tp.load_tokenizer("google-bert/bert-base-uncased").save(tmp_path / "electra")
    tp.train(TEST, model=tmp_path / "electra", out=tmp_path / "run", max_steps=2)
    theirs = transformers.pipeline("text-classification", str(tmp_path / "run/model"))("a drill", top_k=None)
    [ours] = tp.predict(tmp_path / "run", ["a drill"]).to_pylist()
    assert len(theirs) == 3
    assert [ours[f"probability_{x['label']}"] for x in theirs] == pytest.approx(
        [x["score"] for x in theirs], abs=1e-5
    )


def test_the_comparison_uses_no_row_that_either_model_learnt(old, tmp_path):
    metrics, _ = first_head(
        old / "old.csv", old, tmp_path / "run", max_steps=1, test=old / "old.csv", include_seen=True
    )
    assert metrics["update"]["rows"] == metrics["dev"]["rows"] == 30


def test_renaming_and_merging_reach_the_head(old, tmp_path, caplog):
    _, before = first_head(old / "old.csv", old, tmp_path / "same", max_steps=1)
    _, after = first_head(
        old / "old.csv", old, tmp_path / "run", max_steps=1, rename_labels={"animal": "zoo"}
    )
    assert torch.equal(after, before.flip(0))
    both = [old / "old.csv", old / "new.csv"]
    merged = {"animal": "alive", "fruit": "alive"}
    metrics, _ = first_head(both, old, tmp_path / "merged", max_steps=1, rename_labels=merged)
    assert tp.load_model(tmp_path / "merged").labels == ["alive", "tool"]
    assert metrics["update"]["old"] == 1
    assert "forget" not in caplog.text


@pytest.mark.parametrize(
    ("rows", "words"),
    [(noisy.rows(90, seed=5, cues={x: noisy.CUES[x] for x in ("fruit", "tool")}), "lack 1 of the labels"),
     (noisy.rows(90, seed=5), "include only 0% of the rows")],
)  # fmt: skip
def test_forgetting_is_refused_with_what_to_pass_unless_it_is_allowed(rows, words, old, tmp_path):
    later = tmp_path / "later.csv"
    pyarrow.csv.write_csv(rows, later)
    settings = {"model": old / "run/model", "out": tmp_path / "run", "max_steps": 1}
    for command in (tp.train, tp.search):
        with pytest.raises(tp.TextprepError, match=words) as refusal:
            command(later, **settings)
        assert f"--train {old / 'old.csv'} {later}\n" in str(refusal.value)
        assert not (tmp_path / "run/model").exists()
    tp.train(later, allow_forgetting=True, **settings)
    assert tp.load_model(tmp_path / "run").labels == sorted(set(rows["label"].to_pylist()))


@pytest.mark.parametrize("old", ["few-shot"], indirect=True)
def test_a_small_update_learns_every_new_row_and_can_still_abstain(old, tmp_path):
    both = pa.concat_tables([OLD, NEW[:60]])
    settings = {"learning_rate": 3e-3, "num_epochs": 3, **SETTINGS}
    metrics = tp.train(both, out=tmp_path, model=old / "run/model", **settings)
    assert "dev" not in metrics and metrics["train"]["distinct_rows"] == 360
    assert metrics["cross_validation"]["rows"] == 90  # The new rows, and the old run's dev rows.
    unsure = tp.predict(tmp_path, noisy.rows(200, seed=8), abstain=0.3)["unsure"].to_pylist()
    assert 0 < sum(unsure) < len(unsure)


@pytest.mark.parametrize(
    ("right", "wrong", "settings", "keeps_last"),
    [(3, 3, {}, True), (3, 3, {"patience": 99}, False), (60, 60, {}, False), (0, 30, {}, False)],
)
def test_a_few_dev_rows_choose_earlier_weights_only_if_those_are_clearly_better(
    train, right, wrong, settings, keeps_last
):
    texts, labels = zip(*tiny.reviews(right + wrong, seed=3), strict=True)
    # The surer the model gets, the more the wrong labels cost it.
    labels = [*labels[:right], *({"good": "bad", "bad": "good"}[label] for label in labels[right:])]
    dev = pa.table({"text": [f"{text} indeed" for text in texts], "label": labels})
    metrics = train(dev=dev, num_epochs=10, metric="loss", **settings)
    assert (metrics["best"]["step"] == metrics["train"]["steps"]) == keeps_last


def test_an_update_takes_fewer_epochs_the_more_rows_the_model_has_met(old, tmp_path):
    def epochs(data, **settings):
        stop = [lambda event: event.stop() if event.kind == "step" else None]
        tp.train(
            data, model=old / "run/model", out=tmp_path / "run", overwrite=True, callbacks=stop, **settings
        )
        return json.loads((tmp_path / "run/settings.json").read_text(encoding="utf-8"))["num_epochs"]

    assert epochs([old / "old.csv", old / "new.csv"], batch_size=2) < epochs(
        noisy.rows(400, seed=7), batch_size=2, allow_forgetting=True
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    tp.train(noisy.rows(600, seed=0, cues=OLD_CUES), out=folder / "two", method="ngrams")
    tp.train(noisy.rows(900, seed=1), out=folder / "three", method="ngrams")
    return folder


def test_compare_uses_the_rows_whose_label_all_models_know(models):
    rows = pa.concat_tables([noisy.rows(300, seed=3), pa.table({"text": ["hm"], "label": ["nobody's"]})])
    shared = rows.filter(np.isin(rows["label"].to_pylist(), list(OLD_CUES)))
    result = tp.compare(models / "two", models / "three", on=rows)
    assert result["rows"] == len(shared)
    for entry, name in zip(result["models"], ("two", "three"), strict=True):
        assert entry["scores"]["accuracy"] == tp.evaluate(models / name, shared)["accuracy"]
        assert entry["scores"]["macro_f1"] > 0.8
    tool, nobodys = result["other_labels"]
    assert (tool["label"], tool["rows"], tool["f1"][0]) == ("tool", len(rows) - len(shared) - 1, None)
    assert tool["f1"][1] > 0.7
    assert nobodys == {"label": "nobody's", "rows": 1, "f1": [None, None]}
    texts = dict(enumerate(rows["text"].to_pylist(), 1))
    for example in result["models"][1]["differing_rows"]["examples"]:
        assert example["texts"] == [texts[int(example["place"].split()[-1])]]


def test_an_old_model_and_an_old_file_take_the_new_names(models, tmp_path):
    merged = {"animal": "alive", "fruit": "alive"}
    rows = noisy.rows(600, seed=4)
    model = tp.load_model(models / "three")
    expected = model.probabilities(rows)[:, :2].sum(axis=1)
    answers = model.predict(rows, rename_labels=merged)
    assert answers["probability_alive"].to_numpy() == pytest.approx(expected, abs=1e-5)
    truth = np.array([merged.get(label, label) for label in rows["label"].to_pylist()])
    accuracy = (np.array(answers["prediction"].to_pylist()) == truth).mean()
    for data in (rows, tp.assign(rows, label=truth.tolist())):
        assert tp.evaluate(model, data, rename_labels=merged)["accuracy"] == accuracy

    tp.calibrate(models / "three", rows, tmp_path / "calibrated", rename_labels=merged)
    copy = tp.load_model(tmp_path / "calibrated")
    assert copy.labels == ["alive", "tool"]
    assert copy.predict(rows)["prediction"] == answers["prediction"]
    assert tp.compare(models / "three", copy, on=rows, rename_labels=merged)["other_labels"] == []


def test_audit_takes_the_new_names(tiny_model):
    ranked = tp.audit(TEST, model=tiny_model, rename_labels={"animal": "alive", "fruit": "alive"})
    assert set(ranked["suggestion"].to_pylist()) <= {"alive", "tool"}


@pytest.mark.slow
def test_an_update_in_place_does_not_score_the_old_model_on_its_own_rows(tmp_path):
    old_rows = noisy.rows(1000, seed=5)
    both = pa.concat_tables([old_rows, noisy.rows(300, seed=6)])
    run = tmp_path / "run"
    tp.train(old_rows, out=run, method="ngrams", quiet=True)
    beside = tp.train(both, model=run, out=tmp_path / "other", quiet=True)
    in_place = tp.train(both, model=run, out=run, overwrite=True, quiet=True)
    assert in_place["update"] == beside["update"]
    assert in_place["update"]["rows"] > 0


def test_a_resumed_update_in_place_never_compares_the_new_model_with_itself(tmp_path, monkeypatch):
    run = tmp_path / "run"
    tp.train(noisy.rows(300, seed=5), out=run, method="ngrams", quiet=True)
    both = pa.concat_tables([noisy.rows(300, seed=5), noisy.rows(300, seed=6)])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("textprep.runs.results.finish._baselines", lambda *_: 1 / 0)  # Just after the swap.
        tp.train(both, model=run, out=run, overwrite=True, quiet=True)
    assert "update" not in tp.train(both, model=run, out=run, resume=True, quiet=True)
