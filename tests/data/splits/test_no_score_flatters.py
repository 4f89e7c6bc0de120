"""With random labels nothing can be learnt, so a score above chance shows that a held-out row has leaked."""

import json
import re
import shutil
from functools import partial

import networkx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import textprep as tp
from tests import tiny
from tests.splitting import dev_rows, read_and_split
from textprep.data.splits import history
from textprep.data.splits.folds import deal_folds
from textprep.data.splits.keys import linked_sets
from textprep.tasks import Classification

WORDS = [*tiny.GOOD, *tiny.BAD, *tiny.FILLER]
WITHOUT_URLS = [partial(tp.replace, old=re.compile(r" https://\S+"), new="")]
FAST = {"max_steps": 1}  # The n-gram baseline memorises in one fit, so it shows a leak even then.
# How a text's copies differ, and the settings that go with that.
DUPLICATES = {
    "exact": (lambda text, copy: text, {}),
    "case": (lambda text, copy: [text, text.upper(), f" {text} ", text.title()][copy], {}),
    "url": (lambda text, copy: f"{text} https://example.org/{copy}", {"text_steps": WITHOUT_URLS}),
    "cut": (lambda text, copy: f"{text} {'the film ' * 9}{WORDS[copy]}", {"max_length": 20}),
    "group": (lambda text, copy: f"{text} {WORDS[copy]}", {"group_column": "user"}),
    "time": (lambda text, copy: f"{text} {WORDS[copy]}", {"time_column": "user"}),
}


def random_labels(kind="exact", texts=100, copies=4, seed=0):
    """Each text has a name of its own that n-grams can memorise, and one random label for all its copies."""
    generator = np.random.default_rng(seed)
    names = ["".join(generator.choice(list("abcdefghiklmnoprstuvwy"), 8)) for _ in range(texts)]
    labels = generator.permutation(["p1", "p2"] * (texts // 2))
    rows = [
        {"text": DUPLICATES[kind][0](name, copy), "label": label, "user": user}
        for copy in range(copies)
        for user, (name, label) in enumerate(zip(names, labels, strict=True))
    ]
    return pa.Table.from_pylist(rows)


def accuracies(metrics):
    """Every accuracy that a run reports, with the number of rows behind it."""
    if "accuracy" in metrics and "rows" in metrics:
        yield metrics["accuracy"], metrics["rows"]
    for value in metrics.values():
        if isinstance(value, dict):
            yield from accuracies(value)


def assert_near_chance(metrics, copies=4):
    found = list(accuracies(metrics))
    assert found
    for accuracy, rows in found:
        texts = rows // copies  # The copies of a text are one piece of evidence.
        assert stats.binomtest(round(accuracy * texts), texts, alternative="greater").pvalue > 0.001


@settings(max_examples=12)
@given(
    kind=st.sampled_from(list(DUPLICATES)),
    how=st.sampled_from(
        [{"dev_fraction": 0.3}, {"dev_fraction": 0}, {"dev_fraction": 0, "method": "few-shot"}]
    ),
    seed=st.integers(0, 99),
)
@pytest.mark.slow
def test_no_score_is_above_chance_whatever_the_duplicates(train, kind, how, seed):
    rows = random_labels(kind, seed=seed)
    assert_near_chance(train(rows, overwrite=True, seed=seed, **FAST, **how, **DUPLICATES[kind][1]))


def test_the_property_can_fail(train):
    """Near-duplicates that no flag names do leak, which shows that the check above has teeth."""
    with pytest.raises(AssertionError):
        assert_near_chance(train(random_labels("group"), dev_fraction=0.3, **FAST))


@pytest.mark.parametrize("kind", ["url", "cut"])
def test_inspect_and_a_dev_file_count_what_the_model_sees(train, tiny_model, kind):
    rows, options = random_labels(kind), DUPLICATES[kind][1]
    assert tp.inspect(rows, model=tiny_model, **options)["duplicates"]["texts"] == 100
    with pytest.raises(tp.TextprepError, match="100 of the 100 dev rows are also in the training data"):
        train(rows[:300], dev=rows[300:], **FAST, **options)


@pytest.mark.parametrize("seed", [0, 3])
def test_rows_that_the_starting_model_learnt_from_are_never_held_out(train, tmp_path, tiny_model, seed):
    old, new = random_labels(copies=1), random_labels(copies=1, seed=1)
    train(old, **FAST)
    old_dev = dev_rows(read_and_split(old, model=tiny_model))
    dev = dev_rows(read_and_split(pa.concat_tables([old, new]), model=tmp_path / "run/model", seed=seed))
    assert [row for row in dev if row < 100] == old_dev
    assert len(dev) == 20


@pytest.mark.parametrize("column", ["group_column", "time_column"])
def test_nor_are_they_by_group_or_by_time(train, tmp_path, column):
    rows = random_labels("group")
    is_learnt = np.asarray(rows["user"]) % 3 == 0
    train(rows.filter(is_learnt), dev_fraction=0, **FAST)
    dev = dev_rows(read_and_split(rows, model=tmp_path / "run", **{column: "user"}))
    assert len(dev) >= 20 and not is_learnt[dev].any()


@pytest.mark.parametrize("method", ["fine-tune", "few-shot", "auto"])
def test_a_run_says_so_when_its_starting_model_has_learnt_every_row(train, tmp_path, caplog, method):
    rows = random_labels(texts=120, copies=1)
    train(rows, method="few-shot", **FAST)
    train = partial(train, allow_forgetting=True)
    # What the first model learnt is passed on through a second one, which sees other rows.
    train(random_labels(seed=1), model=tmp_path / "run", out="second", **FAST)
    metrics = train(rows, model=tmp_path / "second", out="third", method=method, **FAST)
    assert not list(accuracies(metrics))
    assert "has already learnt from these rows" in caplog.text


@pytest.mark.usefixtures("another_machine")
def test_a_model_from_another_machine_gets_a_warning(train, finished_run, tmp_path, caplog):
    assert not any(path.name == history.FILE_NAME for path in (finished_run / "model").iterdir())
    train(model=shutil.copytree(finished_run / "model", tmp_path / "copy"), **FAST)
    assert "has no record of the rows that" in caplog.text


def test_a_damaged_record_of_rows_is_told(finished_run, reviews_csv, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / history.FILE_NAME).write_bytes((run / history.FILE_NAME).read_bytes()[:-50])
    with pytest.raises(tp.TextprepError, match=r"row-keys\.arrow is damaged"):
        tp.evaluate(run, reviews_csv)


def test_seen_rows_that_are_scored_on_request_get_warnings(train, tmp_path, caplog):
    rows = random_labels("group", copies=2)
    rows = tp.assign(rows, day=list(range(200)))
    options = {"group_column": "user", "time_column": "day", "dev_fraction": 0, **FAST}
    train(rows[:100], test=rows[90:120], include_seen=True, **options)
    tp.evaluate(tmp_path / "run", rows[90:120], include_seen=True)
    for name in ("test", "labelled"):
        assert f"10 of the 30 {name} rows are also in the training data" in caplog.text
        assert f"30 of the 30 {name} rows are in a group that is also in" in caplog.text
        assert f"10 of the 30 {name} rows are not newer than all of" in caplog.text
    assert "test rows are also in the training data" in (tmp_path / "run/report.html").read_text(
        encoding="utf-8"
    )

    caplog.clear()
    tp.compare(tmp_path / "run", tmp_path / "run/model", on=rows[:5], include_seen=True)
    assert "5 of the 5 labelled rows are also in the training data" in caplog.text
    caplog.clear()
    tp.evaluate(tmp_path / "run", random_labels(seed=1).select(["text", "label"]))
    assert "too high" not in caplog.text


def test_a_dev_graph_that_repeats_training_rows_gets_the_warning(tiny_model, tmp_path, caplog):
    from textprep import pipes

    def graph(first_ids):
        rows = {"input_ids": [[0, n, 2] for n in first_ids], "label": [n % 2 for n in first_ids]}
        return pipes.FrameSource(rows).batch_frames(4).to_tensors(1)

    metrics = tp.fit(
        graph(range(5, 15)), graph(range(12, 18)), labels=["a", "b"], model=tiny_model, out=tmp_path, **FAST
    )
    assert "3 of the 6 dev rows are also in the training data" in caplog.text
    assert (metrics["dev"]["seen_rows"], metrics["dev"]["include_seen"]) == (3, True)


def test_auto_and_audit_keep_groups_whole(train, tiny_model, caplog):
    caplog.set_level("INFO", "textprep")
    rows = random_labels("group", texts=30, copies=5)
    # These texts are long enough for a random encoder to tell their users apart.
    rows = tp.assign(rows, text=[f"{text[:9] * 4}{text}" for text in rows["text"].to_pylist()])

    def reported(pattern):
        return float(re.findall(pattern, caplog.text)[-1])

    for options, leaks in [({}, True), ({"group_column": "user"}, False)]:
        train(rows, method="auto", overwrite=True, quiet=False, **FAST, **options)
        assert (reported(r"cross-validated accuracy of (\d\.\d+)") > 0.75) == leaks
        tp.audit(rows, model=tiny_model, **options)
        assert (reported(r"out-of-fold accuracy: (\d\.\d+)") > 0.75) == leaks


def test_distill_splits_as_train_does(train, tiny_model, tmp_path, caplog):
    rows, options = random_labels("group"), {"group_column": "user", "dev_fraction": 0.3, **FAST}
    teacher = train(rows, **options)
    student = tp.distill(
        tmp_path / "run", rows, model=tiny_model, out=tmp_path / "student", seed=1, **options
    )
    assert_near_chance({name: student[name] for name in ("dev", "baselines")})
    # Its dev rows are those that the teacher did not learn from, though its seed is another.
    assert student["distillation"]["teacher"]["dev"]["loss"] == pytest.approx(
        teacher["dev"]["loss"], abs=1e-5
    )
    assert "too high" not in caplog.text


def test_distill_warns_where_the_teacher_has_learnt_every_row(train, tiny_model, tmp_path, caplog):
    rows = random_labels(texts=12, copies=1)
    train(rows, dev_fraction=0, **FAST)
    assert (
        tp.distill(tmp_path / "run", rows, model=tiny_model, out=tmp_path / "student", **FAST)["dev"]["rows"]
        == 1
    )
    assert "1 of the 1 dev rows are also in the teacher's training data" in caplog.text


@pytest.mark.parametrize("options", [{"top_k": 1}, {}])
def test_a_column_that_textprep_adds_is_never_guessed_to_be_the_label(finished_run, tiny_model, options):
    texts, labels = zip(*tiny.reviews(40, seed=7), strict=True)
    wrong = pa.table({"text": texts, "gold": labels[::-1]})
    answers = tp.predict(finished_run, wrong, **options)
    assert (
        tp.evaluate(finished_run, answers)["accuracy"] == tp.evaluate(finished_run, wrong)["accuracy"] < 0.5
    )
    assert tp.inspect(answers, model=tiny_model)["columns"]["labels"] == ["gold"]
    assert tp.inspect(tp.audit(wrong, model=tiny_model), model=tiny_model)["columns"]["labels"] == ["gold"]
    with pytest.raises(tp.TextprepError, match="Found no label"):
        tp.evaluate(finished_run, answers.select(["text", "prediction"]))
    assert tp.evaluate(finished_run, answers, label_column="prediction")["accuracy"] == 1


def test_every_class_is_in_every_sample(tiny_model, monkeypatch):
    monkeypatch.setattr("textprep.tasks.base._MAX_LOGITS", 200 * 210)
    rows = {"text": [f"film {n}" for n in range(600)], "label": [f"class {n // 3}" for n in range(600)]}
    drawn = read_and_split(rows, model=tiny_model, dev_fraction=0).split.sample
    assert len(drawn) < 600
    for part in (drawn, drawn.first(tokens=10, rows_a_label=1)):
        assert np.bincount(part.targets, minlength=200).min() >= 2


def test_a_regression_that_has_not_learnt_its_scale_is_told(train, tmp_path, caplog):
    texts, labels = zip(*tiny.reviews(120), strict=True)
    scores = [float(label == "good") for label in labels]

    def shift_scores(event):
        if event.kind == "model":
            event.model.output_layer.bias.data += 5

    train(pa.table({"text": texts, "score": scores}), task="regression", callbacks=[shift_scores], **FAST)
    assert "has not learnt the scale" in caplog.text
    assert (
        json.loads((tmp_path / "run/metrics.json").read_text(encoding="utf-8"))["best"]["metric"]
        == "spearman"
    )


def test_folds_in_time_learn_only_from_earlier_rows():
    times = np.random.default_rng(0).integers(40, size=300).astype(float)
    rows = pa.record_batch({"input_key": np.arange(300), "time": times})
    folds = list(deal_folds(Classification(("a", "b")), rows, np.arange(300) % 2))
    assert len(folds) == 5
    for is_learnt, is_held_out in folds:
        assert times[is_learnt].max() < times[is_held_out].min()


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), min_size=1, max_size=40))
def test_linked_sets_are_networkxs_connected_components_in_order_of_their_first_rows(pairs):
    first, second = np.array(pairs).T
    graph = networkx.from_numpy_array((first[:, None] == first) | (second[:, None] == second))
    expected = sorted(sorted(rows) for rows in networkx.connected_components(graph))
    sets = linked_sets(pa.record_batch({"a": first, "b": second}), "ab")
    assert [np.flatnonzero(sets == number).tolist() for number in range(sets.max() + 1)] == expected


def test_an_old_dev_file_is_mostly_trained_on(train, tmp_path):
    new = random_labels(copies=1, seed=1)
    train(random_labels(copies=1), dev=new, **FAST)
    assert len(dev_rows(read_and_split(new, model=tmp_path / "run"))) == 10


@pytest.mark.usefixtures("another_machine")
def test_what_is_not_on_record_is_told_in_every_later_run(train, finished_run, tmp_path, caplog):
    train(model=shutil.copytree(finished_run / "model", tmp_path / "copy"), **FAST)
    caplog.clear()
    train(model=tmp_path / "run", out="later", **FAST)
    assert "has no record of the rows that" in caplog.text


@pytest.mark.parametrize("role", ["group", "time"])
def test_a_split_column_that_the_starting_run_lacked_gets_a_warning(finished_run, caplog, role):
    read_and_split(random_labels("group"), model=finished_run, **{f"{role}_column": "user"})
    assert f"has no record of the {role}s of the rows" in caplog.text


@pytest.mark.parametrize("role", ["group", "time"])
def test_an_update_is_split_as_the_old_run_was(train, tmp_path, role):
    train(random_labels(role), **{f"{role}_column": "user"}, **FAST)
    new_rows, old = random_labels(role, seed=1), tmp_path / "run"
    new_rows = new_rows.set_column(2, "user", pc.add(new_rows["user"], 100))
    update = {"model": old, "allow_forgetting": True, **FAST}
    assert_near_chance(train(new_rows, out="update", **update))
    tp.search(new_rows, out=tmp_path / "search", trials=1, quiet=True, **update)
    for folder in ("update", "search"):
        assert history.History((tmp_path / folder / "row-keys.arrow",)).split_by() == {role: "user"}

    without = new_rows.drop_columns("user")
    with pytest.raises(tp.TextprepError, match=f'give --{role}-column ""'):
        read_and_split(without, model=old)
    assert not read_and_split(without, model=old, **{f"{role}_column": ""}).split.split_by
    assert not read_and_split(new_rows, version=3, model=old).split.split_by


def test_a_teachers_duplicates_are_counted_as_the_teacher_reads_them(train, tiny_model, tmp_path, caplog):
    rows = random_labels("cut", copies=2)
    train(rows[:100], max_length=20, dev_fraction=0, **FAST)
    options = {"model": tiny_model, "out": tmp_path / "student", "max_length": 64, **FAST}
    tp.distill(tmp_path / "run", random_labels(seed=1), dev=rows[100:], **options)
    assert "100 of the 100 dev rows are also in the teacher's training data" in caplog.text


def shout(column):
    return [text.upper() for text in column.to_pylist()]


def test_a_model_with_a_function_of_the_users_is_still_evaluated_and_continued(train, reviews_csv, tmp_path):
    train(text_steps=[shout], **FAST)
    tokenizer = tp.load_tokenizer(tmp_path / "run")
    scores = tp.evaluate(
        tmp_path / "run", reviews_csv, preprocess=lambda f: {"input_ids": tp.encode(f["text"], tokenizer)}
    )
    assert (scores["seen_rows"], scores["rows"]) == (108, 12)
    with pytest.raises(tp.TextprepError, match="Pass the same list as text_steps"):
        train(model=tmp_path / "run", out="more", **FAST)
    for steps in ([shout], ""):
        train(model=tmp_path / "run", out="more", text_steps=steps, overwrite=True, **FAST)
