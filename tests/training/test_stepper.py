import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import textprep as tp
from textprep.base.hub import ModelFiles
from textprep.config.settings import FitSettings
from textprep.model.devices import Hardware, ahead
from textprep.model.loading import load_classifier
from textprep.model.weight_names import to_hugging_face
from textprep.steps.ragged import Ragged
from textprep.tasks.classification import Classification
from textprep.training.batch import TrainingBatch
from textprep.training.losses import row_losses
from textprep.training.ranks import Ranks
from textprep.training.schedules import rate_factor
from textprep.training.stepper import Stepper
from textprep.training.used_rows import UsedRowsAdamW

LOSSES = row_losses(Classification(("no", "yes")))
IDS = [[0, 5, 2], [0, 6, 7, 8, 2], [0, 2], [0, 9, 2], [0, 9, 9, 2]]
FIVE_ROWS = TrainingBatch(Ragged.of(IDS, "test"), np.array([0, 1, 1, 0, 1]))


def stepper(folder, losses=LOSSES, device="cpu", **settings):
    model = load_classifier(ModelFiles.resolve(folder), 2, keep_head=True, dropout=0.0)
    return Stepper(
        model, losses, FitSettings(out="unused", **settings), Hardware(torch.device(device), "fp32"), Ranks()
    )


def test_accumulation_is_weighted_by_rows(tiny_model):
    def losses(outputs, targets):  # The given values, with the gradient of the real loss.
        real = LOSSES(outputs, targets.long() % 2)
        return real - real.detach() + targets

    gradients = []
    for accumulation, sizes in [(4, [2, 2, 1]), (1, [5])]:
        trainer = stepper(tiny_model, losses, accumulation_steps=accumulation, clip_norm=0)
        trainer.optimizer.adamw.register_step_pre_hook(
            lambda *_, m=trainer.model: gradients.append([w.grad.to_dense().clone() for w in m.parameters()])
        )
        parts = trainer.split(replace(FIVE_ROWS, targets=np.float32([1.0, 1, 1, 1, 11])))
        assert [len(part.targets) for part in parts] == sizes
        trainer.step(parts, step_rows=5, rate=1e-3, seed=0)
        assert trainer.take_loss() / 5 == pytest.approx(3.0)
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-4)


def test_soft_targets_and_row_weights(tiny_model):
    def gradients(batch):
        trainer, found = stepper(tiny_model, accumulation_steps=2, clip_norm=0), []
        trainer.optimizer.adamw.register_step_pre_hook(
            lambda *_: found.extend(w.grad.to_dense().clone() for w in trainer.model.parameters())
        )
        trainer.step(trainer.split(batch), step_rows=5, rate=1e-3, seed=0)
        return found

    # The first row counts twice, half for each class; the third not at all.
    soft = TrainingBatch(
        Ragged.of(IDS[:3], "test"), np.float32([[0.5, 0.5], [0, 1], [1, 0]]), np.float32([2, 1, 0])
    )
    hard = TrainingBatch(Ragged.of([IDS[0], IDS[0], IDS[1]], "test"), np.array([0, 1, 1]))
    torch.testing.assert_close(gradients(soft), gradients(hard), atol=1e-7, rtol=1e-4)


def test_updates_match_a_plain_transformers_loop(tiny_model):
    trainer = stepper(tiny_model, weight_decay=0.5, clip_norm=0.01)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_model).eval()
    groups = [
        {"params": [weight], "weight_decay": 0 if "bias" in name or "LayerNorm" in name else 0.5}
        for name, weight in theirs.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.98), eps=1e-6)
    for _ in range(3):
        trainer.step(trainer.split(FIVE_ROWS), step_rows=5, rate=1e-2, seed=0)
        theirs(*map(torch.tensor, tp.pad(IDS, 1)), labels=torch.tensor(FIVE_ROWS.targets)).loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.01)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(
        to_hugging_face(trainer.model.state_dict(), "roberta"), dict(theirs.state_dict())
    )


def test_a_step_never_reads_from_the_device(tiny_model):
    """The meta device holds no values, so `.item()`, a branch on a tensor or a stray CPU tensor raises."""
    trainer = stepper(tiny_model, device="meta", accumulation_steps=2)
    [parts] = Hardware(torch.device("meta"), "fp32").deliver([trainer.split(FIVE_ROWS)])
    trainer.step(parts, step_rows=5, rate=1e-3, seed=0)
    assert len(trainer.optimizer.adamw.state) == len(list(trainer.model.parameters()))
    with pytest.raises(RuntimeError, match="meta"):
        trainer.take_loss()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("linear", "linear"),
        ("cosine", "cosine"),
        ("constant", "constant_with_warmup"),
        ("noam", "inverse_sqrt"),
    ],
)
def test_schedules_match_transformers(ours, theirs):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    [curve] = transformers.get_scheduler(
        theirs, optimizer, num_warmup_steps=4, num_training_steps=40
    ).lr_lambdas
    # transformers spends its first update at rate 0; we take the peak twice instead.
    expected = [curve(step if step <= 4 or ours == "noam" else step - 1) for step in range(1, 41)]
    assert [rate_factor(ours, step, total=40, warmup=0.1) for step in range(1, 41)] == pytest.approx(expected)


@pytest.mark.parametrize("warmup", [0, 0.1, 1])
def test_a_single_step_is_made_at_the_peak_rate(warmup):
    assert {rate_factor(name, 1, total=1, warmup=warmup) for name in ("linear", "cosine", "noam")} == {1}


def test_batches_are_made_ahead_in_order_and_errors_arrive():
    def items():
        yield from ((number, threading.current_thread().name) for number in range(9))
        raise KeyError("from the thread")

    seen = []
    with pytest.raises(KeyError, match="from the thread"):
        seen.extend(ahead(items()))
    assert [number for number, _ in seen] == list(range(9))
    assert threading.current_thread().name not in {name for _, name in seen}


def test_between_steps_the_model_is_an_ordinary_one(tiny_model):
    trainer = stepper(tiny_model)
    words = trainer.model.encoder.embeddings.words.weight

    def step_moves_the_words():
        before = words.clone()
        trainer.step(trainer.split(FIVE_ROWS), step_rows=5, rate=1e-3, seed=0)
        return not torch.equal(words, before)

    assert step_moves_the_words()
    trainer.model.zero_grad()
    assert step_moves_the_words()
    trainer.model(trainer.model.pack(FIVE_ROWS.ids)).sum().backward()
    assert not words.grad.is_sparse
    trainer.model.zero_grad()
    words.requires_grad_(False)
    assert not step_moves_the_words()


@pytest.mark.parametrize("width", [24, 5])
def test_adamw_on_the_used_rows_is_torchs_on_all_and_resumes_bit_for_bit(width):
    generator = torch.Generator().manual_seed(width)
    start, settings = torch.randn(60, width, generator=generator), FitSettings(out="unused", weight_decay=0.3)
    dense, whole, resumed = (
        torch.nn.Embedding.from_pretrained(start.clone(), freeze=False) for _ in range(3)
    )
    theirs = torch.optim.AdamW(dense.parameters(), 0.1, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.3)
    ours = {table: UsedRowsAdamW(table, settings) for table in (whole, resumed)}
    for step in range(8):
        ids, aim = torch.randint(50, [6], generator=generator), torch.randn(6, width, generator=generator)
        (dense(ids) * aim).sum().backward()
        theirs.step()
        theirs.zero_grad()
        for table, optimizer in ours.items():
            with (
                optimizer.sparse_gradient()
            ):  # Every third step has a dense gradient, as a shared table does.
                ((table(ids) if step % 3 else table.weight[ids]) * aim).sum().backward()
            optimizer.step(0.1)
        state, ours[resumed] = ours[resumed].state(), UsedRowsAdamW(resumed, settings)
        ours[resumed].restore(state)
    assert torch.equal(whole.weight, resumed.weight)
    torch.testing.assert_close(whole.weight, dense.weight)
    torch.testing.assert_close(ours[whole].state(), theirs.state[dense.weight])
