"""Editors, `help()` and type checkers know every keyword of the public functions."""

import inspect
import pkgutil
import pydoc
import re
import subprocess
import sys

import pytest

import textprep as tp
from scripts.generate import functions
from scripts.generate.keywords import SCHEMAS
from tests.pages import ROOT
from tests.public import public_objects
from textprep.config.keywords import EstimatorKeywords
from textprep.inference.model import Model
from textprep.sklearn import TextClassifier

PUBLIC = public_objects(functions.MODULES) | {"model": Model}
PUBLIC |= {
    f"{owner}.{name}": method
    for owner, value in PUBLIC.items()
    for name, method in functions.public_methods(value)
}
del PUBLIC["model"]
CALLED = {name: value for name, value in PUBLIC.items() if callable(value) and value is not tp.TextprepError}
TAKE_SETTINGS = {
    name: value
    for name, value in CALLED.items()
    if not inspect.isclass(value) and "settings" in inspect.signature(value).parameters
}

RIGHT_CALLS = """
tp.train("a.csv", out=Path("run"), learning_rate=2e-5, method="few-shot", text_column=2, dev={"text": ["a"]})
tp.train([Path("a.csv")], out="run", text_steps=[tp.lower], class_weights={"spam": 3}, format="tsv")
tp.predict(tp.load_model("run", device="cpu"), ["a text"], top_k=2)
tp.audit("a.csv", model=None)
TextClassifier(num_epochs=2, model=None)
"""
WRONG_CALLS = """
tp.trian("a.csv", out="run")
tp.train("a.csv", out="run", learning_rat=2e-5)
tp.train("a.csv", out="run", method="fewshot")
tp.train("a.csv", out="run", num_epochs="three")
tp.train(3, out="run")
tp.evaluate("run", "a.csv", top_k=2)
tp.predict("run", "a.csv", label_column="label")
tp.inspect("a.csv", format="excel")
tp.load_model("run").predict(["a text"], topk=2)
tp.truncate([[1]], 1, keep="start")
pipes.FrameSource("a.csv", delimeter=";")
TextClassifier(epochs=2)
"""


@pytest.mark.parametrize("name", TAKE_SETTINGS)
def test_the_typed_keywords_and_the_signature_match_the_settings(name):
    function = TAKE_SETTINGS[name]
    declared = inspect.signature(inspect.unwrap(function)).parameters
    typed = inspect.get_annotations(function)["settings"].__args__[0]
    schema = SCHEMAS[typed.__name__.removesuffix("Keywords")]
    positional = {"train", "texts", "teacher", "count"} & declared.keys()
    assert typed.__optional_keys__ == set(schema.names()) - positional
    assert schema.model_fields.keys() & inspect.signature(function).parameters.keys() == set(schema.names())


def test_the_estimators_typed_keywords_are_their_parameters():
    assert EstimatorKeywords.__optional_keys__ == TextClassifier().get_params().keys()


@pytest.mark.parametrize("name", CALLED)
def test_help_explains_every_parameter(name):
    text = pydoc.render_doc(CALLED[name], renderer=pydoc.plaintext)
    is_plain_dict = CALLED[name] is tp.pipes.Batch  # It has no signature of its own.
    parameters = [] if is_plain_dict else inspect.signature(CALLED[name]).parameters.values()
    names = [one.name for one in parameters if one.kind != one.VAR_KEYWORD and one.name != "self"]
    assert CALLED[name].__doc__
    assert [one for one in names if not re.search(rf"  \**{one}: \w*[^\n]{{6}}", text)] == []


def test_mypy_rejects_each_wrong_call_and_no_right_one(tmp_path):
    opening = "from pathlib import Path\nimport textprep as tp\nfrom textprep import pipes\n"
    program = f"{opening}from textprep.sklearn import TextClassifier{RIGHT_CALLS}{WRONG_CALLS}"
    (tmp_path / "program.py").write_text(program)
    # Only textprep's own types are read, since torch's would take a minute.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", "--config-file="]
    command = [sys.executable, "-m", "mypy", *options, f"--cache-dir={tmp_path}", tmp_path / "program.py"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    lines = program.splitlines()
    rejected = {lines[int(number) - 1] for number in re.findall(r"program\.py:(\d+): error", printed)}
    assert rejected == set(WRONG_CALLS.strip().splitlines()), printed


def test_no_module_has_the_name_of_a_public_function():
    """Importing such a module would put it in the function's place."""
    assert {module.name for module in pkgutil.iter_modules(tp.__path__)}.isdisjoint(tp.__all__)
