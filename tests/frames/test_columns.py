import pyarrow as pa
import pytest

from textprep.errors import TextprepError
from textprep.frames.columns.candidates import Candidates
from textprep.frames.columns.choosing import Columns, find_columns
from textprep.frames.reading import read_frames

CELLS = {
    "prose": ["a fine little film", "far too long for me", "it made me laugh", "nothing happens at all"],
    "chinese": ["这部电影很好看", "我觉得太长了", "让我笑了很久", "什么也没有发生"],
    "class": ["pos", "neg", "pos", "neg"],
    "flag": ["1", "0", "1", "0"],
    "score": ["1,5", "0", "4,25", "3"],
    "count": ["1", "2", "3", "4"],
    "code": ["a-17", "b-3", "c-99", "d-4"],
    "date": ["2024-01-02", "2024-01-02", "2024-01-02", "2024-03-04"],
    "lists": [["a"], [], ["a", "b"], ["b"]],
}


def frame(layout):
    """A frame from `name:kind,name:kind`."""
    return pa.record_batch(
        {name: CELLS[kind] for name, kind in (part.split(":") for part in layout.split(","))}
    )


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("id:prose,text:prose,label:class", ("text", None, ("label",))),
        ("title:prose,TEXT :prose,Label:flag,score:score", ("TEXT ", None, ("Label",))),
        ("idx:count,sentence2:prose,sentence1:prose,score:score", ("sentence1", "sentence2", ("score",))),
        (
            "premise:prose,hypothesis:prose,genre:class,gold_label:class",
            ("premise", "hypothesis", ("gold_label",)),
        ),
        ("column_1:prose,column_2:prose,column_3:score", ("column_1", "column_2", ("column_3",))),
        ("column_1:count,column_2:class,column_3:prose", ("column_3", None, ("column_2",))),
        ("ticketId:code,Anliegen:prose,Tag der Frage:date,Art:class", ("Anliegen", None, ("Art",))),
        ("内容:chinese,类别:class", ("内容", None, ("类别",))),
        ("id:code,comment_text:prose,toxic:flag,threat:flag", ("comment_text", None, ("toxic", "threat"))),
        ("text:prose,input_ids:lists,themes:lists", ("text", None, ("themes",))),
        ("text:prose,label:flag,label_text:class", ("text", None, ("label",))),
    ],
)
def test_obvious_columns_are_found(layout, expected):
    assert find_columns(frame(layout)) == Columns(*expected)


@pytest.mark.parametrize(
    ("layout", "options", "flag"),
    [
        ("title:prose,story:prose,label:class", {}, "--text-column"),
        ("text:prose,text_2:prose,label:class", {"want_pair": False}, "--text-column"),
        ("id:count,label:class", {}, "--text-column"),
        ("text:prose,team:class,urgent:flag", {}, "--label-column"),
        ("text:prose,category:class,sentiment:class", {}, "--label-column"),
        ("id:count,text:prose", {}, "--label-column"),
        ("id:code,text:prose,label:class", {"want_pair": True}, "--text-column and --pair-column"),
        ("sentence1:prose,sentence2:prose,label:flag", {"want_pair": False}, "--text-column"),
    ],
)
def test_otherwise_the_error_lists_the_columns(layout, options, flag):
    table = frame(layout)
    with pytest.raises(TextprepError, match=f"Pass {flag} with") as error:
        find_columns(table, **options)
    assert all(repr(name) in str(error.value) for name in table.schema.names)


def test_columns_are_named_loosely_or_by_number():
    table = frame("Title:prose,My Story :prose,a:flag,b:flag,c:class")
    assert find_columns(table, text=" my story", label="C") == Columns("My Story ", None, ("c",))
    columns = find_columns(table, text=1, pair="2", label="A, 4")
    assert columns.describe() == "text: 'Title'; pair: 'My Story '; labels: 'a', 'b'"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "lable"}, "no column 'lable'. Did you mean 'label'"),
        ({"text": "0"}, "no column '0'"),
        ({"text": "text", "label": "1"}, "named twice"),
        ({"pair": "text", "want_pair": False}, "takes one text"),
    ],
)
def test_a_wrong_name_is_refused(options, message):
    with pytest.raises(TextprepError, match=message):
        find_columns(frame("text:prose,label:class"), **options)


def test_labels_may_be_optional_or_unwanted():
    assert find_columns(frame("index:count,sentence:prose"), want_label="optional").labels == ()
    assert find_columns(frame("text:prose,label:class"), want_label="optional").labels == ("label",)
    assert find_columns(frame("text:prose,label:class"), want_label="no").labels == ()


def test_hints_win_where_they_exist():
    hints = Columns("story", None, ("team",))
    assert find_columns(frame("text:prose,Story:prose,label:flag,team:class"), hints=hints).describe() == (
        "text: 'Story'; label: 'team'"
    )
    assert find_columns(frame("text:prose,label:flag"), hints=hints) == Columns("text", None, ("label",))
    assert find_columns(frame("story:prose,city:class"), hints=hints, want_label="optional").labels == ()


def test_a_made_up_name_is_no_hint_when_the_contents_differ():
    hints = Columns("column_1", None, ("column_2",))
    found = find_columns(frame("column_1:count,column_2:prose"), hints=hints, want_label="optional")
    assert found == Columns("column_2")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SST-2/train.tsv", ("sentence", None, ("label",))),
        ("banking77/train.csv", ("text", None, ("category",))),
        ("stsb/train.csv", ("column_1", "column_2", ("column_3",))),
    ],
)
def test_real_data(data_dir, name, expected):
    assert find_columns(next(read_frames(data_dir / name, origin=True))) == Columns(*expected)


def test_a_column_whose_values_never_repeat_is_not_guessed_to_be_the_classes():
    texts = [f"it is film number {n}" for n in range(6)]
    for cells in ([109, 108, 99, 57, 9, 8], ["ann", "bo", "cy", "di", "ed", "flo"]):
        table = pa.record_batch({"text": texts, "v": cells})
        with pytest.raises(TextprepError, match="Found no label column"):
            find_columns(table)
        assert find_columns(table, label="v").labels == ("v",)
    assert find_columns(pa.record_batch({"text": texts, "v": [n / 7 for n in range(6)]})).labels == ("v",)


def test_a_plural_name_yields_to_a_singular_one():
    found = find_columns(frame("reviews:prose,review:prose,shop_rating:class,ratings:score"))
    assert found == Columns("review", None, ("shop_rating",))


@pytest.mark.parametrize("want_label", ["no", "optional"])
def test_a_models_columns_are_found_without_reading_the_others(want_label):
    table = Candidates(frame("a:prose,story:prose,b:score,team:class"), is_compound=True)
    hints = Columns("story", None, ("team",))
    assert find_columns(table, hints=hints, want_label=want_label).text == "story"
    assert [name for name, profile in table.profiles.items() if "cells" in vars(profile)] == []


OTHERS = {
    "hash": [f"{n * 2654435761:x}f" for n in range(1, 21)],
    "user": [f"{a}{b}x" for a in "abcd" for b in "klmno"],
    "number": [str(9000 + n * 7 % 20) for n in range(20)],
    "mailed": [f"Tue, {n + 1} Mar 2011 09:00:15 +0100" for n in range(20)],
    "written": [f"March {n % 3 + 1}, 2024" for n in range(20)],
    "confidence": [str(n % 3 / 4) for n in range(20)],
    "empty": [""] * 20,
    "rare": ["see the note above"] + [""] * 19,
    "constant": ["web"] * 20,
}


@pytest.mark.parametrize("other", OTHERS)
def test_ids_dates_confidences_and_empty_columns_are_passed_over(other):
    table = pa.record_batch({other: OTHERS[other], "v1": CELLS["class"] * 5, "v2": CELLS["prose"] * 5})
    assert find_columns(table) == Columns("v2", None, ("v1",))
