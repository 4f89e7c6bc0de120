"""Files as people save them give the right rows, or advice that works. layouts/ is model-written."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies as st

import textprep as tp
from tests import tiny
from tests.command_line import run_command
from tests.data.test_layouts import LAYOUTS, labelled, save
from tests.splitting import read_and_split
from tests.systems import shell_words
from textprep.frames.writing import write_frames

TEAMS = {"delivery": 4, "billing": 4, "login": 4}
CLASS_LABEL = LAYOUTS / "classlabel.parquet"
OTHER_ORDER = LAYOUTS / "classlabel-other-order.parquet"
LEARNS = {"max_steps": 60, "dev_fraction": 0}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "rows", "text", "classes"),
    [
        ("chat.jsonl", 12, "messages.user", TEAMS),
        ("intents.json", 12, "text", TEAMS),
        ("rasa.json", 12, "text", TEAMS),
        ("doccano-fasttext.txt", 6, "text", {"delivery": 2, "billing": 2, "login": 2}),
        ("helpdesk.xlsx", 12, "Short description,Description", {"GRP_0": 4, "GRP_1": 4, "GRP_2": 4}),
        ("sentimento.csv", 12, "comentario", {"Positivo": 4, "Negativo": 4, "Neutro": 4}),
        ("coded-survey.csv", 12, "verbatim", {"1": 4, "2": 4, "3": 4, "97": 3}),
        ("survey-three-headers.csv", 12, "Q2", TEAMS),
        ("title-and-content.csv", 12, "title_en,content_en", TEAMS),
        ("plural-names.csv", 12, "reviews", {f"Rated {n} stars out of five stars": 4 for n in (1, 2, 3)}),
        ("greek-1253.csv", 60, "text", {"κάρτα": 30, "επιστροφή": 30}),
        ("label-studio-empty-votes.json", 7, "data.text", {"late": 3, "urgent": 2}),
    ],
)
def test_a_file_gives_its_rows_and_classes(tiny_model, name, rows, text, classes):
    summary = tp.inspect(LAYOUTS / name, model=tiny_model)
    assert (summary["rows"], summary["columns"]["text"], summary["classes"]) == (rows, text, classes)
    assert summary["no_label"]["rows"] == 0


def test_a_header_above_yes_or_no_cells_is_a_header(caplog):
    [frame] = tp.read_frames(LAYOUTS / "korean-header.tsv")
    assert (len(frame), frame.schema.names[0]) == (11, "comments")
    Path("a.tsv").write_text("말\t돈\n" + "배송이 늦어요\tFalse\n환불해 주세요\tTrue\n" * 3, encoding="utf-8")
    assert next(tp.read_frames("a.tsv")).schema.names == ["말", "돈"]
    assert not caplog.records


@pytest.mark.parametrize("path", sorted(LAYOUTS.iterdir()), ids=lambda path: path.name)
def test_every_sample_is_read_or_its_advice_works(path, tiny_model, capsys):
    """Follow each error's flags, until there is a result or a statement of what to convert the file to."""
    flags = []
    for _ in range(3):
        status = run_command("inspect", path, "--model", tiny_model, "--json", *flags)
        printed = capsys.readouterr()
        problem = printed.err if status else json.loads(printed.out)["cannot_train"]
        if problem is None or re.search(r"Convert (it|the file|each label) (to|so that) \w", problem):
            return
        if re.search(r"line \d+ is not valid utf-8. Correct that line", problem):
            return
        if path.name == "gh-issues.json" and "'labels.name'" in problem:
            flags += ["--label-column", "labels.name"]
        elif choices := re.search(r"may be any of '([^']+)'.*Pass (--[\w-]+)", problem):
            flags += [choices[2], choices[1]]
        else:
            flags += shell_words(re.search(r"[Pp]ass (--format [\w-]+( --delimiter \S+)?)", problem)[1])
    pytest.fail(f"{flags} still gives: {problem}")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("one-hot-two.jsonl", "by position"),
        ("soft-labels.jsonl", "a probability for each"),
        ("tickets.arff", "ARFF"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_with_the_cause(train, name, cause):
    with pytest.raises(tp.TextprepError, match=f"{cause}.*Convert"):
        train(LAYOUTS / name)


def test_labels_may_lie_in_a_list_of_records(tiny_model, train):
    path = LAYOUTS / "gh-issues.json"
    with pytest.raises(tp.TextprepError, match=r"labels are records.*'labels\.name'"):
        labelled(save([issue | {"state": "OPEN"} for issue in json.loads(path.read_text())]))
    summary = tp.inspect(path, model=tiny_model, label_column="labels.name")
    assert summary["classes"] == {"bug": 6, "enhancement": 4, "docs": 3, "ui": 3}
    train(path, label_column="labels.name", max_steps=1)
    issue = {"title": "It stops", "body": "It stops at once.", "labels": [{"name": "bug"}]}
    assert tp.evaluate("run", save([issue]))["rows"] == 1


@pytest.mark.parametrize("name", ["coded-survey.csv", "survey-three-headers.csv", "title-and-content.csv"])
def test_a_sound_reading_gives_no_warning(caplog, name):
    assert len(labelled(LAYOUTS / name)) == 12
    assert not caplog.records


def test_a_path_through_a_list_of_records_is_never_guessed():
    rows = [{"review": f"Ann left at {n}", "spans": [{"text": "Ann", "label": "PER"}]} for n in range(6)]
    with pytest.raises(tp.TextprepError, match="Found no label column"):
        labelled(save(rows))
    assert labelled(save(rows), label_column="spans.label")[0] == ("Ann left at 0", "PER")


@pytest.mark.parametrize("name", ["file-per-class", "two-files", "two-files/train_text.txt"])
def test_labels_outside_the_lines_get_advice_to_convert(name):
    with pytest.raises(
        tp.TextprepError, match=r"Convert it to one CSV file with the columns text and label\.$"
    ):
        labelled(LAYOUTS / name)


def test_damaged_utf_8_is_refused_with_its_line():
    with pytest.raises(tp.TextprepError, match="line 3 is not valid utf-8"):
        labelled(LAYOUTS / "damaged-utf8.csv")


def test_quoted_fasttext_lines_lose_their_quotes_and_comments():
    Path("a.txt").write_text('"__label__a __comment__odd Say ""no"", twice"\n__label__b __comment__ fine\n')
    assert labelled("a.txt") == [('Say "no", twice', "a"), ("fine", "b")]


def test_a_chat_in_sharegpts_words_and_with_several_turns():
    def chat(number):
        turns = [
            ("human", f"question {number}"),
            ("gpt", "Go on."),
            ("human", "and more"),
            ("gpt", "ab"[number % 2]),
        ]
        return {"conversations": [{"from": role, "value": said} for role, said in turns]}

    assert labelled(save(list(map(chat, range(4))), "jsonl"))[1] == ("question 1 and more", "b")


def test_lists_of_words_or_beside_a_text_are_not_made_into_rows():
    for row in [
        {"tokens": ["a", "film"], "label": "x"},
        {"review": "it is a warm film", "notes": ["very good"]},
    ]:
        Path("a.json").write_text(json.dumps({"data": [row, row]}, indent=1))
        assert next(tp.read_frames("a.json")).to_pylist() == [row, row]


def test_a_prodigy_text_whose_labels_were_all_rejected_has_none():
    answers = {"one": ["accept", "accept"], "two": ["reject", "reject"], "three": ["accept", "reject"]}
    rows = [
        {"text": text, "label": label, "answer": answer, "_input_hash": text}
        for text, own in answers.items()
        for label, answer in zip("ab", own, strict=True)
    ]
    assert labelled(save(rows, "jsonl")) == [("one", "['a', 'b']"), ("two", "[]"), ("three", "['a']")]


def test_doccanos_joined_labels_are_voted_on_one_by_one():
    votes = [(1, "a#b"), (1, "a"), (2, "a#b"), (2, "b#a"), (3, "b")]
    rows = [{"id": task, "text": f"text {task}", "label": label, "Comments": ""} for task, label in votes]
    assert labelled(save(rows, "csv")) == [("text 1", "['a']"), ("text 2", "['a', 'b']"), ("text 3", "['b']")]


def test_class_numbers_are_matched_by_their_names(train, tmp_path):
    assert (
        train(CLASS_LABEL, dev=OTHER_ORDER, test=OTHER_ORDER, include_seen=True, **LEARNS)["test"]["accuracy"]
        == 1
    )
    assert tp.evaluate("run", OTHER_ORDER, include_seen=True)["accuracy"] == 1
    assert tp.evaluate("run", LAYOUTS / "intents.json", include_seen=True)["accuracy"] == 1  # Names in full.
    assert tp.predict("run", ["My parcel has not come"])["prediction"].to_pylist() == ["delivery"]

    train(CLASS_LABEL, rename_labels="0=login,1=billing,2=delivery", out="named", **LEARNS)
    assert tp.predict("named", ["My parcel has not come"])["prediction"].to_pylist() == ["delivery"]
    assert tp.evaluate("named", OTHER_ORDER, include_seen=True)["accuracy"] == 1

    train(OTHER_ORDER, model=tmp_path / "run", out="more", learning_rate=1e-12, max_steps=1)
    scores = [
        entry["scores"]["accuracy"]
        for entry in tp.compare("run", "more", "named", on=CLASS_LABEL, include_seen=True)["models"]
    ]
    assert scores == [1, 1, 1]


def test_files_that_number_their_classes_otherwise_are_read_together(tiny_model):
    rows = labelled([CLASS_LABEL, OTHER_ORDER])
    assert rows[:12] == rows[12:]
    tp.prepare(CLASS_LABEL, "prepared.parquet", model=tiny_model)
    assert read_and_split("prepared.parquet", model=tiny_model).recipe.task.labels[0] == "login"


def test_class_names_that_the_model_lacks_are_refused(finished_run):
    names = {"info": {"features": {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}}}
    table = pa.table(
        {"text": ["awful", "superb"], "label": [0, 1]}, metadata={"huggingface": json.dumps(names)}
    )
    pq.write_table(table, "a.parquet")
    with pytest.raises(tp.TextprepError, match="names its classes 'neg', 'pos'"):
        tp.evaluate(finished_run, "a.parquet")


def test_labels_are_renamed_and_merged(tiny_model):
    rows = {"text": ["a", "b", "c", "d"], "labels": ["x|y", "y", "z", "x"]}
    assert read_and_split(rows, model=tiny_model, rename_labels="x=y,z=w").recipe.task.labels == ("w", "y")
    with pytest.raises(tp.TextprepError, match="has no label 'q'"):
        read_and_split(rows, model=tiny_model, rename_labels={"q": "r"})


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_columns_in_use_must_agree(tmp_path, order):
    plain = tiny.write_csv(tmp_path / "plain.csv", tiny.reviews(4))
    with_ids = [(number, *row) for number, row in enumerate(tiny.reviews(4, seed=1))]
    numbered = tiny.write_csv(tmp_path / "numbered.csv", with_ids, "id,text,label")
    assert sorted(labelled([plain, numbered][::order])) == sorted(tiny.reviews(4) + tiny.reviews(4, seed=1))
    other = tiny.write_csv(tmp_path / "other.csv", tiny.reviews(4), "text,category")
    with pytest.raises(tp.TextprepError, match="need the same columns for their texts and labels"):
        labelled([plain, other][::order])


def test_a_table_without_labels_is_told_so(tmp_path):
    tiny.write_csv(
        tmp_path / "a.csv", [[f"{['My', 'The'][n % 2]} parcel number {n}"] for n in range(40)], "text"
    )
    with pytest.raises(tp.TextprepError, match="This file has no labels") as refusal:
        tp.audit("a.csv")
    assert "label-first" not in str(refusal.value)


def test_scores_that_32_bits_cannot_tell_apart_are_refused(train):
    with pytest.raises(tp.TextprepError, match=r"near 1\.7e\+09.*subtracting"):
        train({"text": [f"film {n}" for n in range(60)], "score": [1.7e9 + 3.5 * n for n in range(60)]})


def test_auto_tokenizes_a_prepared_file_again_for_its_own_model(tiny_model, reviews_csv):
    tp.prepare(tiny.write_csv(Path("a.csv"), tiny.reviews(8)), "a.parquet", model=tiny_model)
    recipe, split = read_and_split("a.parquet", method="auto")
    assert split.train.read([0])["input_ids"][0].as_py()[0] == recipe.preprocessor.tokenizer.bos_id == 101


@given(
    st.lists(st.text("'+-=@ a1\t", min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from(["csv", "tsv"]),
)
def test_our_own_csv_files_read_back_as_they_were(texts, suffix):
    frame = pa.record_batch({"text": texts, "=sum": texts, "prediction": ["x"] * len(texts)})
    write_frames([frame], f"a.{suffix}")
    assert next(tp.read_frames(f"a.{suffix}", quoted=True, header=True)).to_pydict() == frame.to_pydict()


def test_an_apostrophe_in_another_programs_file_is_text():
    Path("a.csv").write_text("text,label\n' - style,a\n'@bob,b\n")
    assert labelled("a.csv") == [("' - style", "a"), ("'@bob", "b")]


def test_the_notice_of_a_guessed_encoding_quotes_the_text(caplog):
    Path("cafe.csv").write_bytes("text,label\nThe café was très naïve,good\n".encode("cp1252"))
    next(tp.read_frames("cafe.csv"))
    assert "Windows-1252, which gives 'café was très naïve,good'" in caplog.text


def test_a_bots_responses_and_descriptions_are_not_the_texts():
    intent = {"description": "The customer asks about it", "responses": ["We will look into it"]}
    intents = [intent | {"tag": tag, "patterns": [f"my {tag} failed", f"{tag} help"]} for tag in TEAMS]
    Path("intents.json").write_text(json.dumps({"intents": intents}))
    frame = next(tp.read_frames("intents.json"))
    assert frame["text"].to_pylist() == [text for intent in intents for text in intent["patterns"]]


def test_the_advice_for_unquoted_commas_gives_the_right_labels():
    Path("ragged.csv").write_text("text,label\n" + "Fine,good\n" * 9 + "It is late, please help,bad\n")
    with pytest.raises(tp.TextprepError, match=r"--format label-last --delimiter , .* --header"):
        list(tp.read_frames("ragged.csv"))
    frame = next(tp.read_frames("ragged.csv", format="label-last", delimiter=",", header=True))
    assert frame.to_pylist()[-1] == {"text": "It is late, please help", "label": "bad"}
    assert len(frame) == 10


def test_a_label_studio_export_keeps_its_labels_when_saved_as_csv():
    result = [{"from_name": "team", "value": {"choices": ["billing"]}}]
    tasks = [{"data": {"text": "I was charged twice"}, "annotations": [{"result": result}]}]
    Path("tasks.json").write_text(json.dumps(tasks))
    write_frames(tp.read_frames("tasks.json"), "tasks.csv")
    assert labelled("tasks.csv") == labelled("tasks.json") != []


def columns_and_rows(tmp_path, tiny_model, header, rows, **settings):
    (tmp_path / "rows.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return tp.inspect(tmp_path / "rows.csv", model=tiny_model, **settings)


@pytest.mark.parametrize("words", ["unknown,unknown", "pending,TBD"])
def test_a_first_row_with_words_in_place_of_numbers_is_data(tmp_path, tiny_model, words):
    rows = [f"{1000 + n},2024-03-1{n},I was charged twice on day {n}" for n in range(8)]
    rows = [f"{words},Where is my parcel now", *rows]
    assert columns_and_rows(tmp_path, tiny_model, "order,date,text", rows)["rows"] == 9


@pytest.mark.parametrize("subjects", [["Card problem", "Refund request"], ["Payment?", "Late", "Help"]])
def test_a_short_or_repeated_subject_is_joined_beside_a_label(tmp_path, tiny_model, subjects):
    rows = [f"{subjects[n % len(subjects)]},I was charged twice on day {n},{'ab'[n // 6]}" for n in range(12)]
    assert (
        columns_and_rows(tmp_path, tiny_model, "subject,text,label", rows)["columns"]["text"]
        == "subject,text"
    )


def test_a_second_slot_is_never_lost_and_may_hold_minus_one(tmp_path, tiny_model):
    def summary(unused, **settings):
        rows = [f"I was charged twice on day {n},{['billing', 'login'][n % 2]},{unused}" for n in range(9)]
        rows += [f"Nobody has answered for {n} days,billing,urgent" for n in range(3)]
        return columns_and_rows(tmp_path, tiny_model, "feedback,cat_1,cat_2", rows, **settings)

    assert "--label-column cat_1,cat_2" in summary("")["cannot_train"]
    assert summary("-1", label_column="cat_1,cat_2")["classes"] == {"billing": 8, "login": 4, "urgent": 3}


def test_test_rows_reach_training_neither_through_a_glob_nor_as_a_class(tmp_path, tiny_model):
    def obstacle(data):
        return tp.inspect(data, model=tiny_model)["cannot_train"]

    def class_folder(name, classes):
        for number, text in enumerate(["a fine film", "a dull film"] * len(classes)):
            path = tmp_path / name / classes[number // 2] / f"{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text} {number}", encoding="utf-8")
        return tmp_path / name

    for name in ("train", "test"):
        tiny.write_csv(tmp_path / f"{name}.csv", tiny.reviews(8))
    assert "'test.csv', so the model would learn" in obstacle(str(tmp_path / "*.csv"))
    assert obstacle([tmp_path / "train.csv", tmp_path / "test.csv"]) is None
    assert "'test', so the model would learn" in obstacle(class_folder("splits", ["train", "test"]))
    assert obstacle(class_folder("topics", ["train", "test", "bus"])) is None
