import pyarrow as pa
import pytest

import textprep as tp
from tests import tiny
from textprep import pipes

ROWS = {"input_ids": [[0, 5, 2], [0, 6, 7, 8, 2], [0, 9, 2]] * 2, "label": [0, 1, 0] * 2}


def graph(rows=ROWS):
    return pipes.FrameSource(rows).batch_frames(2, shuffle=True).to_tensors(1)


@pytest.fixture
def fit(tiny_model, tmp_path):
    def run(*graphs, out="run", labels=("no", "yes")):
        tp.fit(*graphs, labels=labels, model=tiny_model, out=tmp_path / out, quiet=True, eval_steps=1)
        return tiny.weights_of(tmp_path / out)

    return run


def test_fit_checks_its_graph(tiny_model, tmp_path):
    def fit(ids, labels, **settings):
        graph = pipes.FrameSource(pa.table({"input_ids": ids, "label": labels})).batch_frames(2).to_tensors(1)
        return tp.fit(graph, labels=["no", "yes"], model=tiny_model, out=tmp_path, quiet=True, **settings)

    for ids, labels, settings, message in [
        ([[0, 2]], [2], {}, "from 0 to 1"),
        ([[0, 2]], ["yes"], {}, "class numbers"),
        ([[0, 9999]], [0], {}, "model's own tokenizer"),
        ([[0, 2], None], [0, 1], {}, "row with no tokens"),
        ([[5] * 9], [0], {"max_length": 8}, "over max_length=8"),
        ([[0, 2]], [0], {"batch_size": 4}, "give it to the graph's batch_frames"),
    ]:
        with pytest.raises(tp.TextprepError, match=message):
            fit(ids, labels, **settings)
    assert fit([[0, 5, 2]] * 3, [0, 1, 0], num_epochs=2)["train"]["steps"] == 4


def test_one_graph_may_serve_as_train_and_dev(fit):
    assert fit(*[graph()] * 2) == fit(graph(), graph(), out="apart")


def test_padded_and_ragged_rows_train_the_same(fit):
    ids, mask = tp.pad(ROWS["input_ids"], 1)
    padded = ROWS | {"input_ids": ids.tolist(), "attention_mask": mask.astype(int).tolist()}
    through_tensors = graph().map(lambda batch: batch)
    assert fit(graph()) == fit(graph(padded), out="padded") == fit(through_tensors, out="mapped")


def test_a_last_stage_that_builds_a_new_batch_is_told_what_to_do(fit):
    with pytest.raises(tp.TextprepError, match="change the batch in place"):
        fit(graph().map(dict))
    with pytest.raises(tp.TextprepError, match="must end in to_tensors"):
        fit(graph().map(lambda batch: batch["input_ids"]))


def test_labels_that_evaluate_could_not_tell_apart_are_refused(fit):
    with pytest.raises(tp.TextprepError, match="'us', 'US'"):
        fit(graph(), labels=["us", "US"])
