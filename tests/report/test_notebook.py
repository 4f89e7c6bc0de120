import json
import pickle
import re

import pytest
import yaml

import textprep as tp
from tests import tiny

ODD = "<script>alert(1)</script> & $x$"
NAMES = [ODD, *(f"label {number}" for number in range(29))]


def rows(count, seed):
    texts = [f"{text} {row % 30}" for row, (text, _) in enumerate(tiny.reviews(count, seed))]
    return {"text": texts, ODD: [NAMES[max(row % 31 - 1, 0)] for row in range(count)]}


@pytest.fixture(scope="module")
def results(tiny_model, tmp_path_factory):
    run = tmp_path_factory.mktemp("notebook") / "a & b"
    test = {name: column[:2] for name, column in rows(9, 1).items()}
    return {
        "train": tp.train(rows(300, 0), test=test, out=run, method="ngrams", model=tiny_model),
        "evaluate": tp.evaluate(run, test),
        "compare": tp.compare(run, run, on=rows(60, 2)),
        "inspect": tp.inspect(rows(300, 0), model=tiny_model),
    }


@pytest.mark.parametrize("command", ["train", "evaluate", "compare", "inspect"])
def test_a_result_shows_as_short_tables_of_text_and_is_still_a_dict(results, command):
    result = results[command]
    page = result._repr_html_()
    assert 2 < page.count("<tr>") < 30
    assert set(re.findall(r"<(\w+)", page)) <= {"div", "p", "table", "tr", "th", "td"}
    assert ("a &amp; b" if command == "compare" else "&lt;script&gt;alert(1)") in page

    assert isinstance(result, dict)
    assert type(pickle.loads(pickle.dumps(result))) is dict
    assert json.dumps(result) == json.dumps(dict(result))
    for dump in (yaml.safe_dump, yaml.dump):
        assert dump(result) == dump(dict(result))


def test_the_tables_hold_the_scores(results):
    scores = results["compare"]["models"][0]["scores"]
    assert f">{scores['accuracy']:.2f}<" in results["compare"]._repr_html_()
    assert "20 more" in results["inspect"]._repr_html_()


def test_numeric_labels_and_rows_without_labels(tiny_model, tmp_path):
    texts = rows(40, 0)["text"]
    data = {"text": texts, "label": [len(text) / 7 for text in texts]}
    assert "RMSE" in tp.train(data, out=tmp_path, method="ngrams", model=tiny_model)._repr_html_()
    assert "Numeric labels" in tp.inspect(data, model=tiny_model)._repr_html_()
    assert "Rows with no label" not in tp.inspect({"text": texts}, model=tiny_model)._repr_html_()
