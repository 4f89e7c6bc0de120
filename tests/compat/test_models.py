import copy
import runpy
import sys
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers

from tests import tiny
from tests.compat.scenarios import write
from textprep.base import hub
from textprep.compat.torchtext import functional, models

TEXTS = ["It's a GOOD film, isn't it?!", "Café 中文。привет 🙂", "", "very " * 600 + "long"]


@pytest.fixture
def bundle(tiny_model, monkeypatch):
    monkeypatch.setattr(hub, "model_folder", lambda name: tiny_model)
    return models.ROBERTA_BASE_ENCODER


@pytest.fixture
def ids(bundle):
    return functional.to_tensor(bundle.transform()([text for text, _ in tiny.reviews(4)]), padding_value=1)


def test_robertas_transform_gives_transformers_ids():
    reference = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    texts = [*TEXTS, "<s> <pad>"]
    expected = reference(texts, truncation=True, max_length=256, split_special_tokens=True).input_ids
    transform = models.ROBERTA_BASE_ENCODER.transform()
    assert transform(texts) == expected
    assert transform(TEXTS[0]) == expected[0]


def test_xlmrs_transform_gives_sentencepieces_ids():
    path = tiny.find_file("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    texts = [*TEXTS, " two  spaces\tand\nlines ", "\U0001fae8"]
    rows = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(texts)
    # fairseq adds <pad> to the first ids, and moves <unk> from 0 to 3.
    expected = [[0, *(code + 1 if code else 3 for code in row[:254]), 2] for row in rows]
    assert models.XLMR_BASE_ENCODER.transform()(texts) == expected


def test_a_model_takes_padded_ids_and_equals_transformers(bundle, ids, tiny_model):
    kept = ids != 1
    assert not kept.all()
    expected = transformers.AutoModel.from_pretrained(tiny_model)(ids, kept).last_hidden_state
    model = bundle.get_model()
    assert all(part.training for part in model.modules())
    torch.testing.assert_close(model.eval()(ids), expected * kept[..., None])
    torch.testing.assert_close(model(ids, masked_tokens=ids == 2), expected[ids == 2])

    head = models.RobertaClassificationHead(3, bundle.encoderConf.embedding_dim)
    for own_head in [head, torch.nn.Sequential(head)]:
        model = copy.deepcopy(bundle.get_model(head=own_head)).eval()
        torch.testing.assert_close(model(ids), head.eval()(expected))
        assert model.encoder(ids).shape == expected.shape


@pytest.mark.parametrize("freeze", [False, True])
def test_a_frozen_encoder_gets_no_gradients(bundle, ids, freeze):
    model = bundle.get_model(head=models.RobertaClassificationHead(2, 32), freeze_encoder=freeze)
    model(ids).sum().backward()
    assert {weight.grad is None for weight in model.encoder.parameters()} == {freeze}
    assert all(weight.grad is not None for weight in model.head.parameters())


def test_a_model_without_weights_is_random_until_it_loads_a_state_dict(bundle, ids):
    pretrained, blank = bundle.get_model().eval(), bundle.get_model(load_weights=False).eval()
    assert not any(map(torch.equal, pretrained.parameters(), blank.parameters()))
    blank.load_state_dict(pretrained.state_dict())
    assert torch.equal(blank(ids), pretrained(ids))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_with_advice(bundle, ids):
    with pytest.raises(RuntimeError, match="textprep export"):
        torch.jit.script(bundle.get_model())
    with pytest.raises(RuntimeError, match="textprep export"):
        torch.jit.trace(bundle.get_model(), ids)


def test_what_a_bundle_lacks_has_advice(bundle):
    with pytest.raises(AttributeError, match="load_encoder"):
        bundle.build_model()


def test_the_example_learns(bundle, tmp_path, monkeypatch, capsys):
    for seed, (split, rows) in enumerate([("train", 400), ("dev", 50)]):
        lines = [f"{text} \t{int(label == 'good')}\n" for text, label in tiny.reviews(rows, seed)]
        write(tmp_path / "datasets/SST2/SST-2", {f"{split}.tsv": "sentence\tlabel\n" + "".join(lines)})
    script = str(Path(__file__).parents[2] / "examples/torchtext_sst2.py")
    flags = ["--root", str(tmp_path), "--epochs", "4", "--learning-rate", "2e-3"]
    monkeypatch.setattr(sys, "argv", [script, *flags])
    runpy.run_path(script)
    assert float(capsys.readouterr().out.split()[-4]) >= 0.95
