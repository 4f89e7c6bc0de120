import copy
import json

import pytest
import torch
import transformers
from hypothesis import given, settings, strategies as st

import textprep as tp
from tests import tiny
from textprep import pipes
from textprep.model.weight_names import to_hugging_face

FAST = ["roberta", "bert", "distilbert", "modernbert"]
POOLINGS = ["first", "mean", None]
ROWS = [[5, 6, 7], [8], [9, 10, 11, 12, 13]]


@pytest.fixture(scope="module", params=[*FAST, "electra", "mpnet"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, tiny.save_random(folder, request.param)


def tensors(rows, pad_id=1):
    return tuple(map(torch.from_numpy, tp.pad(rows, pad_id)))


def pooled(states, mask, pooling):
    states = states * mask[..., None]
    return {"first": states[:, 0], "mean": states.sum(1) / mask.sum(1, keepdim=True), None: states}[pooling]


def gradients(model):
    found = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
    model.zero_grad()
    if next(iter(found)).startswith("encoder.embeddings"):
        return to_hugging_face(found, model.encoder.config.family)
    return {name.removeprefix("model."): gradient for name, gradient in found.items()}


@settings(max_examples=12)
@given(
    rows=st.lists(st.lists(st.integers(0, 49), min_size=1, max_size=12), min_size=1, max_size=6),
    pooling=st.sampled_from(POOLINGS),
    left=st.booleans(),
)
def test_outputs_and_gradients_match_transformers(saved, rows, pooling, left):
    (folder, theirs), (ids, mask) = saved, tensors(rows)
    ours, inputs = tp.load_encoder(folder, pooling), {"input_ids": ids, "attention_mask": mask}
    inputs["token_type_ids"] = ids % 2
    expected = pooled(theirs(**inputs).last_hidden_state, mask, pooling)

    def shifted(batch, direction):
        shifts = (~mask).sum(1) * direction * left
        return torch.stack([row.roll(int(shift), 0) for row, shift in zip(batch, shifts, strict=True)])

    found = ours(**{name: shifted(batch, 1) for name, batch in inputs.items()})
    found = found if pooling else shifted(found, -1)
    assert found.shape[-1] == ours.width
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    for output in (found, expected):
        output.sin().mean().backward()
    torch.testing.assert_close(gradients(ours), gradients(theirs), atol=1e-5, rtol=1e-4)


def test_a_masked_token_within_a_row_keeps_its_position(saved):
    (folder, theirs), (ids, mask) = saved, tensors(ROWS)
    mask[2, 1:3] = False
    expected = pooled(theirs(ids, mask).last_hidden_state, mask, None)
    torch.testing.assert_close(tp.load_encoder(folder, None)(ids, mask), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "pooling"),
    [("FacebookAI/roberta-base", "first"), ("sentence-transformers/all-MiniLM-L6-v2", "mean")],
)
@pytest.mark.slow
def test_real_weights_match_transformers(name, pooling):
    texts = ["a charming , often affecting journey .", "bleak"]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(texts, texts, padding=True, return_tensors="pt")
    ours, theirs = tp.load_encoder(name, pooling), transformers.AutoModel.from_pretrained(name)
    outputs = ours(**inputs), pooled(theirs(**inputs).last_hidden_state, inputs["attention_mask"], pooling)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    for output in outputs:
        output[:, :8].sin().mean().backward()
    torch.testing.assert_close(gradients(ours), gradients(theirs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", FAST)
def test_the_layers_see_no_padding(kind, tmp_path):
    tiny.save_random(tmp_path, kind)
    encoder, seen = tp.load_encoder(tmp_path), []
    for layer in encoder.encoder.layers:
        layer.expand.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    encoder(*tensors(ROWS))
    assert seen == [9, 9, 3]


@pytest.mark.parametrize("pooling", POOLINGS)
def test_it_is_an_ordinary_module(saved, pooling):
    encoder, inputs = tp.load_encoder(saved[0], pooling), tensors(ROWS)
    expected, other = encoder(*inputs), copy.deepcopy(encoder)
    for weight in other.parameters():
        weight.data.zero_()
    other.load_state_dict(encoder.state_dict())
    assert torch.equal(other(*inputs), expected)
    with torch.autocast("cpu", torch.bfloat16):
        error = (encoder(*inputs).float() - expected).norm() / expected.norm()
    assert 0 < error < 4 * torch.finfo(torch.bfloat16).eps
    assert other.double()(inputs[0].int(), inputs[1].float()).dtype == torch.float64
    assert not torch.equal(encoder.train()(*inputs), expected)


@pytest.fixture
def one_rank(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("pooling", POOLINGS)
def test_ddp_gets_every_gradient_even_from_a_rank_without_rows(saved, pooling, one_rank):
    ids, mask = tensors(ROWS)
    model = torch.nn.parallel.DistributedDataParallel(tp.load_encoder(saved[0], pooling).train())
    for rows in (3, 0, 3):
        model.zero_grad()
        outputs = model(ids[:rows], mask[:rows])
        outputs.sum().backward()
        assert outputs.shape == ((rows, 16) if pooling else (rows, 5, 16))
        assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


def test_it_takes_the_graphs_tensors(tiny_model):
    encoder = tp.load_encoder(tiny_model)
    [batch] = pipes.FrameSource({"input_ids": ROWS}).batch_frames(3).to_tensors(1)
    alone = torch.cat([encoder(*tp.pad([row], 1)) for row in ROWS])
    torch.testing.assert_close(encoder(**batch), alone)


def test_what_it_saves_loads_in_transformers_and_here(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    encoder, (ids, mask) = tp.load_encoder(saved[0]), tensors(ROWS)
    for _ in range(2):  # As after each epoch.
        for weight in encoder.parameters():
            weight.data *= 1.1
        encoder.save_pretrained("~/out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["config.json", "model.safetensors"]
    theirs, found = transformers.AutoModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(found.values())
    expected = encoder(ids, mask)
    torch.testing.assert_close(theirs(ids, mask).last_hidden_state[:, 0], expected, atol=1e-5, rtol=1e-5)
    assert torch.equal(tp.load_encoder("~/out")(ids, mask), expected)


def test_a_saved_encoder_trains_beside_its_tokenizer(tiny_model, train, tmp_path):
    tp.load_tokenizer(tiny_model).save(tmp_path / "mine")
    tp.load_encoder(tiny_model).save_pretrained(tmp_path / "mine")
    assert train(model=tmp_path / "mine", max_steps=2)["train"]["steps"] == 2


def test_saving_replaces_no_file_of_anothers(tmp_path):
    tiny.save_random(tmp_path / "theirs", "bert")
    encoder = tp.load_encoder(tmp_path / "theirs")
    encoder.save_pretrained(tmp_path / "edited")
    (tmp_path / "notes").mkdir()
    for name in ("edited", "notes"):
        (tmp_path / name / "config.json").write_text(json.dumps({"mine": True}))
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    for name in ("theirs", "edited", "notes"):
        with pytest.raises(tp.TextprepError, match=r"config\.json exists already"):
            encoder.save_pretrained(tmp_path / name)
    with pytest.raises(tp.TextprepError, match="Cannot write the encoder"):
        encoder.save_pretrained(tmp_path / "notes" / "config.json")
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_bad_inputs_are_explained(saved):
    encoder, (ids, mask) = tp.load_encoder(saved[0]), tensors(ROWS)
    for inputs, message in [
        ((ids[0], mask[0]), r"input_ids must be a tensor of \[rows, tokens\]"),
        ((ROWS, mask), "input_ids must be a tensor"),
        ((ids, None), "attention_mask must be a tensor"),
        ((ids, mask[:2]), r"have \[3, 5\] and \[2, 5\]"),
        ((mask, ids), "and then attention_mask"),
        ((ids, mask.float() - 1), "1 at tokens and 0 at padding"),
        ((ids, mask & (ids != 8)), "Row 2 of the batch has no tokens"),
        ((ids * 4, mask), "Row 3 of the batch has input_ids outside 0 to 49"),
        (tensors([[5], [5] * 513]), "Row 2 of the batch is over the model's limit of 51"),
    ]:
        with pytest.raises(tp.TextprepError, match=message):
            encoder(*inputs)
    assert encoder(*(torch.nn.functional.pad(batch, (600, 600)) for batch in (ids, mask))).shape == (3, 16)


def test_token_types_must_be_the_models(tiny_model):
    ids, mask = tensors(ROWS)
    with pytest.raises(tp.TextprepError, match="Row 2 of the batch has token_type_ids outside 0 to 0"):
        tp.load_encoder(tiny_model)(ids, mask, (ids == 8).long())


def test_what_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(tp.TextprepError, match='pooling must be "first", "mean" or None'):
        tp.load_encoder(tmp_path, "cls")
    tiny.save_random(tmp_path, "bert", is_decoder=True)
    with pytest.raises(tp.TextprepError, match="sees no other"):
        tp.load_encoder(tmp_path)
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(tp.TextprepError, match="with a decoder"):
        tp.load_encoder(tmp_path)


def test_loading_leaves_the_random_generator_alone(tmp_path):
    tiny.save_random(tmp_path, "mpnet", "AutoModelForMaskedLM")  # It has no pooler.
    before = torch.get_rng_state()
    tp.load_encoder(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
