"""What a model is trained with is what it predicts with."""

import re
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests import searches, tiny
from tests.command_line import run_command
from textprep import pipes

OURS = [
    partial(tp.normalize, form="NFKC"),
    tp.lower,
    partial(tp.replace, old=re.compile(r" *HTTP\S+", re.I), new=""),
]
CLEAN = tiny.reviews(60)
DIRTY = [
    (f"{text.upper().replace('A', 'Ａ')} http://x.org/{n}", label) for n, (text, label) in enumerate(CLEAN)
]
RECIPE = {"max_steps": 6, "dev_fraction": 0}


def table(rows):
    return dict(zip(("text", "label"), map(list, zip(*rows, strict=True)), strict=True))


def backwards(column):
    return [text[::-1] for text in column.to_pylist()]


def probabilities(model, rows, **options):
    return tp.load_model(model, **options).probabilities(table(rows)["text"])


def test_our_steps_are_saved_as_data_and_applied_everywhere(train, tiny_model, tmp_path):
    dirty = tiny.write_csv(tmp_path / "dirty.csv", DIRTY)
    train(table(CLEAN), out="clean", **RECIPE)
    metrics = train(dirty, text_steps=OURS, test=dirty, include_seen=True, **RECIPE)
    assert tiny.weights_of(tmp_path / "run") == tiny.weights_of(tmp_path / "clean")
    assert (
        tp.evaluate(tmp_path / "run", dirty, include_seen=True)
        == tp.evaluate(tmp_path / "clean", table(CLEAN), include_seen=True)
        == metrics["test"]
    )
    assert tp.predict(tmp_path / "run", dirty)["text"][0].as_py() == DIRTY[0][0]

    tp.export(tmp_path / "run", tmp_path / "onnx")
    assert "re.sub(" in (tmp_path / "run/model/README.md").read_text(encoding="utf-8")
    assert probabilities(tmp_path / "onnx", DIRTY) == pytest.approx(
        probabilities(tmp_path / "clean", CLEAN), abs=1e-5
    )
    tp.train(config=tmp_path / "run/settings.json", out=tmp_path / "again")
    assert tiny.weights_of(tmp_path / "again") == tiny.weights_of(tmp_path / "clean")

    tokens = [
        tp.inspect(table(r), model=tiny_model, text_steps=s)["tokens"]
        for r, s in [(DIRTY, OURS), (CLEAN, [])]
    ]
    assert tokens[0] == tokens[1]
    tp.prepare(dirty, tmp_path / "p.parquet", model=tiny_model, text_steps=OURS)
    expected = tp.encode(table(CLEAN)["text"], tp.load_tokenizer(tiny_model))
    assert pq.read_table(tmp_path / "p.parquet")["input_ids"].to_pylist() == expected.to_pylist()
    train(tmp_path / "p.parquet", out="prepared", **RECIPE)
    assert np.array_equal(
        probabilities(tmp_path / "prepared", DIRTY), probabilities(tmp_path / "clean", CLEAN)
    )
    with pytest.raises(tp.TextprepError, match="was prepared with text_steps"):
        train(tmp_path / "p.parquet", out="other", text_steps=[tp.lower])


def test_steps_in_a_config_file_and_a_flag(tiny_model, tmp_path):
    (tmp_path / "steps.yaml").write_text(
        "text_steps:\n- {step: normalize, form: NFKC}\n- lower\n"
        "- {step: replace, pattern: ' *http\\S+', new: ''}\n"
    )
    command = [
        "train",
        "--train",
        tiny.write_csv(tmp_path / "d.csv", DIRTY),
        "--model",
        tiny_model,
        "--max-steps",
        1,
    ]
    assert run_command(*command, "--config", tmp_path / "steps.yaml", "--out", tmp_path / "a") == 0
    assert np.array_equal(probabilities(tmp_path / "a", DIRTY), probabilities(tmp_path / "a", CLEAN))
    assert run_command(*command, "--text-steps", "normalize,lower", "--out", tmp_path / "b") == 0
    assert np.array_equal(*(probabilities(tmp_path / "b", [(text, "")]) for text in ("DULL", "dull")))


def test_a_function_of_the_users_is_stored_by_name_and_must_be_passed(train, tmp_path):
    steps, run = [tp.lower, backwards], tmp_path / "run"
    reversed_rows = [(text[::-1].upper(), label) for text, label in CLEAN]
    train(table(CLEAN), out="clean", **RECIPE)
    path = tiny.write_csv(tmp_path / "d.csv", reversed_rows)
    train(path, text_steps=steps, callbacks=[tiny.stop_at(2)], **RECIPE)
    for use in [
        lambda: tp.load_model(run),
        lambda: tp.evaluate(run, path),
        lambda: tp.train(out=run, resume=True),
    ]:
        with pytest.raises(tp.TextprepError, match="your own function backwards"):
            use()
    with pytest.raises(tp.TextprepError, match="text_steps was"):
        tp.train(out=run, resume=True, text_steps=[backwards])
    tp.train(out=run, resume=True, text_steps=steps)
    assert np.array_equal(
        probabilities(run, reversed_rows, text_steps=steps), probabilities(tmp_path / "clean", CLEAN)
    )
    assert tp.predict(run, [None, "LLUD"], text_steps=steps)["prediction"].null_count == 1
    for wrong in ([backwards], [tp.lower, lambda column: column], []):
        with pytest.raises(tp.TextprepError, match=r"other text steps \(lower, backwards\)"):
            tp.load_model(run, text_steps=wrong)


def test_a_search_takes_a_table_and_a_lambda(tiny_model, tmp_path):
    steps = [lambda column: tp.lower(column)]
    after = lambda one: {"gap": float((one.outputs(["DULL"]) - one.outputs(["dull"])).abs().sum())}  # noqa: E731
    metrics = searches.search(
        tiny_model,
        table(DIRTY),
        tmp_path,
        trials=1,
        text_steps=steps,
        test=table(DIRTY),
        after=after,
        include_seen=True,
    )
    assert metrics["search"]["best"]["scores"]["gap"] == 0
    assert tp.evaluate(tmp_path, table(DIRTY), text_steps=steps, include_seen=True) == metrics["test"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (tp.lower, "a list of steps"),
        (["upper"], "a step is a function"),
        ([{"step": "replace", "pattern": "(", "new": ""}], "is not valid"),
        ([partial(tp.replace, "a", "b")], "by keyword"),
        ([{"function": "os.system"}], "only the function's name is stored"),
        ([lambda column: column[1:]], "gave 59 texts for 60"),
        ([lambda column: [None] * len(column)], "gave 0 texts"),
        ([partial(tp.tokenize, tokenizer="whitespace")], "must give texts"),
    ],
)
def test_wrong_steps_are_named(train, steps, message):
    with pytest.raises(tp.TextprepError, match=message):
        train(table(CLEAN), text_steps=steps, **RECIPE)


@pytest.fixture
def fit(tiny_model, tmp_path):
    tokenizer = tp.load_tokenizer(tiny_model)

    def preprocess(frame, column="text", overwrite=False):
        texts = tp.lower(frame[column])
        return tp.assign(frame, input_ids=tp.encode(texts, tokenizer), **{column: texts} if overwrite else {})

    def run(function, column="text", **settings):
        rows = {column: table(DIRTY)["text"], "label": [0, 1] * 30}
        graph = pipes.FrameSource(rows).map(function).batch_frames(16).to_tensors(1)
        return tp.fit(graph, graph, labels=["good", "bad"], model=tiny_model, out=tmp_path, **settings), rows

    return preprocess, run


@pytest.mark.parametrize("how", [{}, {"overwrite": True}, {"column": "review"}])
def test_fit_sees_ids_that_the_model_would_not_make(fit, tmp_path, caplog, how):
    preprocess = partial(fit[0], **how)
    metrics, rows = fit[1](preprocess, how.get("column", "text"))
    assert "The graph's ids differ" in caplog.text
    scores = tp.evaluate(tmp_path, rows, preprocess=preprocess, include_seen=True)
    assert scores["seen_rows"] == scores["rows"]
    assert scores["loss"] == pytest.approx(metrics["dev"]["loss"])


def test_no_command_runs_a_model_without_its_graphs_function(fit, tiny_model, tmp_path, tmp_path_factory):
    _, rows = fit[1](fit[0])
    out = tmp_path_factory.mktemp("other") / "out"
    for use in [
        lambda: tp.load_model(tmp_path),
        lambda: tp.predict(tmp_path, rows),
        lambda: tp.predict(tmp_path, rows, text_steps=[]),
        lambda: tp.evaluate(tmp_path, rows),
        lambda: tp.compare(tmp_path, tmp_path, on=rows),
        lambda: tp.calibrate(tmp_path, rows, out),
        lambda: tp.select(tmp_path, rows, count=2),
        lambda: tp.distill(tmp_path, rows, model=tiny_model, out=out),
    ]:
        with pytest.raises(tp.TextprepError, match="that function is not stored"):
            use()
    with pytest.raises(tp.TextprepError, match="your own function, which is not stored"):
        tp.train(table(DIRTY), model=tmp_path, out=out)
    loaded = tp.load_model(tmp_path, preprocess=fit[0])
    for use in [lambda: tp.calibrate(loaded, rows, out / "copy"), lambda: tp.select(loaded, rows, count=2)]:
        with pytest.raises(tp.TextprepError, match="loaded with preprocess"):
            use()
    expected = loaded.probabilities(rows)
    assert np.array_equal(tp.load_model(tmp_path, text_steps=[tp.lower]).probabilities(rows), expected)


def test_a_training_graph_may_alter_its_texts_beside_a_plain_dev_graph(tiny_model, tmp_path, caplog):
    tokenizer = tp.load_tokenizer(tiny_model)

    def graph(step):
        rows = pipes.FrameSource({"text": table(DIRTY)["text"], "label": [0, 1] * 30})
        encoded = rows.map(
            lambda frame: tp.assign(frame, input_ids=tp.encode(step(frame["text"]), tokenizer))
        )
        return encoded.batch_frames(16).to_tensors(1)

    tp.fit(
        graph(tp.lower),
        graph(lambda texts: texts),
        labels=["good", "bad"],
        model=tiny_model,
        out=tmp_path,
        max_steps=1,
    )
    assert "ids differ" not in caplog.text
    assert tp.load_model(tmp_path).labels == ["good", "bad"]


def test_a_model_that_was_trained_without_steps_takes_none(finished_run):
    with pytest.raises(tp.TextprepError, match=r"other text steps \(none\)"):
        tp.load_model(finished_run, text_steps=[tp.lower])


def test_fit_with_the_graphs_steps_needs_no_preprocess(fit, tmp_path, caplog):
    metrics, rows = fit[1](fit[0], text_steps=[tp.lower])
    assert tp.evaluate(tmp_path, rows, include_seen=True)["loss"] == pytest.approx(metrics["dev"]["loss"])
    assert "ids" not in caplog.text.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("ids", "message"),
    [(None, "must return a frame"), ([], "from 1 to 512"), ([10**6], "that the model lacks")],
)
def test_a_wrong_preprocess_is_named(finished_run, ids, message):
    with pytest.raises(tp.TextprepError, match=message):
        tp.predict(
            finished_run, ["a"], preprocess=lambda frame: frame if ids is None else {"input_ids": [ids]}
        )
