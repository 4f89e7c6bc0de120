import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings, strategies as st
from safetensors.torch import load_file, save_file

import textprep as tp
from tests import tiny
from textprep.base.hub import ModelFiles
from textprep.batching.padding import padded_inputs
from textprep.model.loading import load_classifier
from textprep.model.padded import TransformersClassifier
from textprep.model.pooling import pool
from textprep.model.weight_names import to_hugging_face
from textprep.runs.upgrade import weight_names
from textprep.steps.ragged import Ragged

SEPARATOR = 7


def load(source, outputs, **options):
    return load_classifier(ModelFiles.resolve(source), outputs, **options)


def packed(model, rows, **options):
    return model.pack(Ragged.of(rows, "test"), **options)


@pytest.fixture(scope="module", params=["roberta", "xlm-roberta", "bert", "distilbert", "modernbert"])
def pair(request, tmp_path_factory):
    """The same random weights in transformers' model and in ours."""
    folder = tmp_path_factory.mktemp("random")
    theirs = tiny.save_random(folder, request.param, "AutoModelForSequenceClassification", num_labels=3)
    return theirs, load(folder, 3, keep_head=True, separator_id=SEPARATOR).eval()


def padded(model, rows):
    inputs = padded_inputs(Ragged.of(rows, "test"), pad_id=1, separator_id=model.separator_id)
    return {name: torch.from_numpy(values) for name, values in inputs.items()}


@settings(max_examples=25)
@given(
    rows=st.lists(st.lists(st.integers(0, 49), min_size=1, max_size=20), min_size=1, max_size=9),
    static=st.booleans(),
)
def test_logits_and_gradients_match_transformers(pair, rows, static):
    theirs, ours = pair
    ours.static_width = 24
    expected = theirs(**padded(ours, rows)).logits
    logits = ours(packed(ours, rows, for_training=static))
    torch.testing.assert_close(logits, expected, atol=1e-5, rtol=1e-5)

    for model, output in [(theirs, expected), (ours, logits)]:
        model.zero_grad()
        torch.nn.functional.cross_entropy(output, torch.arange(len(rows)) % 3).backward()
    torch.testing.assert_close(
        to_hugging_face(
            {name: weight.grad for name, weight in ours.named_parameters()}, ours.encoder.config.family
        ),
        {name: weight.grad for name, weight in theirs.named_parameters()},
        # In fp32, each side's gradients for ModernBERT are up to 1e-5 from those in fp64.
        atol=3e-5 if theirs.config.model_type == "modernbert" else 1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("static", [False, True])
def test_pooling_matches_transformers_hidden_states(pair, static):
    theirs, ours = pair
    ours.static_width = 24
    rows = [[5, 6, 4], [8], [9, 1, 10, 11, 12]]
    ids, mask = map(torch.from_numpy, tp.pad(rows, 1))
    states = theirs.base_model(ids, mask).last_hidden_state
    expected = {"first": states[:, 0], "mean": (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)}
    for pooling, vectors in expected.items():
        pooled = pool(ours.encoder, packed(ours, rows, for_training=static), pooling)
        torch.testing.assert_close(pooled, vectors, atol=1e-5, rtol=1e-5)


def test_norms_may_be_named_gamma_and_beta(tiny_model, tmp_path):
    path = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    weights = load_file(tiny_model / "model.safetensors")
    old = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
        for k, v in weights.items()
    }
    save_file(old, path)
    torch.testing.assert_close(*(load(f, 2, keep_head=True).state_dict() for f in (path.parent, tiny_model)))


def test_a_rows_logits_do_not_depend_on_its_batch(pair):
    _, ours = pair
    rows = [np.random.default_rng(length).integers(3, 50, length).tolist() for length in (30, 3, 28, 4)]
    alone = torch.cat([ours(packed(ours, [row])) for row in rows])
    torch.testing.assert_close(ours(packed(ours, rows)), alone)


def test_the_layers_see_no_padding(pair):
    _, ours = pair
    seen = []
    hooks = [
        layer.expand.register_forward_pre_hook(lambda _, x: seen.append(len(x[0])))
        for layer in ours.encoder.layers
    ]
    ours(packed(ours, [[5] * 30, [6] * 3]))
    for hook in hooks:
        hook.remove()
    assert seen == [33, 33, 2]


def test_freezing_spares_the_upper_layers(tiny_model):
    model = load(tiny_model, 2, keep_head=False)
    model.freeze(1)
    trained = {name.rsplit(".", 2)[0] for name, weight in model.named_parameters() if weight.requires_grad}
    assert trained == {"encoder.layers.1", "head"}
    with pytest.raises(tp.TextprepError, match="the model has 2"):
        model.freeze(3)


def test_a_config_may_cut_bert_down_to_its_lower_layers(tmp_path):
    folder = tiny.save_other_encoder(tmp_path / "bert", "bert", num_hidden_layers=2)
    transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=1).save_pretrained(folder)
    ids, mask = map(torch.from_numpy, tp.pad([[0, 5, 2]], 0))
    expected = transformers.AutoModel.from_pretrained(folder)(ids, mask).last_hidden_state[:, 0]
    torch.testing.assert_close(tp.load_encoder(folder, pooling="first")(ids, mask), expected)


def test_loading_is_strict(tiny_model, tmp_path):
    path = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    weights = load_file(tiny_model / "model.safetensors")
    name = "roberta.encoder.layer.1.output.dense.bias"
    for changed, message in [
        ({key: weight for key, weight in weights.items() if key != name}, "lacks the weight"),
        ({**weights, "roberta.encoder.layer.2.output.dense.bias": torch.ones(1)}, "does not explain"),
        ({**weights, name: torch.ones(1)}, "a different shape"),
    ]:
        save_file(changed, path)
        with pytest.raises(tp.TextprepError, match=message):
            load(path.parent, 2, keep_head=False)
    path.write_bytes(b"torn")
    with pytest.raises(tp.TextprepError, match="is damaged"):
        load(path.parent, 2, keep_head=False)
    path.rename(path.with_name("pytorch_model.bin"))
    with pytest.raises(tp.TextprepError, match="does not open pickled weights"):
        load(path.parent, 2, keep_head=False)


def test_a_saved_classifier_gives_our_answers_in_transformers(pair, tmp_path):
    theirs, ours = pair
    ours.save(tmp_path, {"id2label": dict(enumerate("abc"))})
    auto_class = transformers.AutoModelForSequenceClassification
    again, found = auto_class.from_pretrained(tmp_path, output_loading_info=True)
    assert type(again) is type(theirs) and not any(found.values())
    inputs = padded(ours, [[5, SEPARATOR, 6], [8]])
    torch.testing.assert_close(again(**inputs).logits, theirs(**inputs).logits)
    traced = ours.forward_padded(inputs["input_ids"], inputs["attention_mask"], inputs.get("token_type_ids"))
    torch.testing.assert_close(traced[0], theirs(**inputs).logits, atol=1e-5, rtol=1e-5)


def test_dropout_is_where_transformers_has_it(pair, monkeypatch):
    theirs, ours = pair
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, states: states * (1 + self.p))
    rows = [[5, 6, 4], [8]]
    expected = theirs(**padded(ours, rows)).logits
    torch.testing.assert_close(ours(packed(ours, rows)), expected, atol=1e-5, rtol=1e-5)


def test_a_checkpoint_with_transformers_names_is_renamed(pair):
    theirs, ours = pair
    old = {f"model.{name}": weight for name, weight in theirs.state_dict().items()}
    torch.testing.assert_close(weight_names(old, ours), dict(ours.state_dict()), atol=0, rtol=0)

    def optimizer_state(weights):
        trained = {name: weight for name, weight in weights.items() if "embeddings" not in name}
        steps = {f"{name}:step": torch.tensor(6.0) for name in trained}
        return steps | {f"{name}:exp_avg": weight for name, weight in trained.items()}

    torch.testing.assert_close(weight_names(optimizer_state(old), ours), optimizer_state(ours.state_dict()))


def test_a_new_head_keeps_berts_pretrained_pooler(tmp_path):
    theirs = tiny.save_random(tmp_path / "with", "bert", "AutoModelForPreTraining")
    assert torch.equal(
        load(tmp_path / "with", 2, keep_head=False).head.dense.weight, theirs.bert.pooler.dense.weight
    )
    tiny.save_random(tmp_path / "without", "bert", "AutoModelForMaskedLM")
    drawn = load(tmp_path / "without", 2, keep_head=False).head.dense.weight
    assert drawn.std().item() == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize(("kind", "setting"), [("bert", "hidden_act"), ("distilbert", "activation")])
def test_another_activation_goes_through_transformers(kind, setting, tmp_path):
    tiny.save_random(tmp_path, kind, **{setting: "relu"})
    assert isinstance(load(tmp_path, 2, keep_head=False), TransformersClassifier)


@pytest.mark.parametrize("heads", [None, 0, 3, "two"])
def test_distilberts_own_settings_are_checked(heads, tmp_path):
    config = tiny.save_random(tmp_path, "distilbert").config.to_dict() | {"n_heads": heads}
    (tmp_path / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
    with pytest.raises(tp.TextprepError, match=r"config\.json .*heads"):
        load(tmp_path, 2, keep_head=False)


def test_berts_family_trains_and_exports_without_transformers(train, reviews_csv, tmp_path, monkeypatch):
    model = tiny.save_other_encoder(tmp_path / "base", "distilbert", hidden_dim=32)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert train(model=model, max_steps=100, dropout=0.0, patience=99)["dev"]["accuracy"] == 1
    config = json.loads((tmp_path / "run/model/config.json").read_text(encoding="utf-8"))
    assert config["dropout"] == config["attention_dropout"] == config["seq_classif_dropout"] == 0
    tp.export(tmp_path / "run", tmp_path / "int8", int8=True)
    assert tp.evaluate(tmp_path / "int8", reviews_csv, include_seen=True)["accuracy"] == 1


@pytest.mark.parametrize("entry", ["attn_implementation", "_attn_implementation"])
def test_a_config_cannot_name_a_kernel_to_fetch(entry, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = tiny.save_random(tmp_path, "electra").config.to_dict()
    (tmp_path / "config.json").write_text(json.dumps(config | {entry: "kernels-community/flash-attn2"}))
    assert load(tmp_path, 2, keep_head=False).model.config._attn_implementation == "sdpa"
