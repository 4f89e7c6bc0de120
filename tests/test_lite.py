"""The install without torch: `pip install ./packaging/lite`."""

import subprocess
import sys
import tomllib
import zipfile

from tests.pages import ROOT

LITE = ROOT / "packaging/lite"
WITHOUT_TORCH = """
import pydoc, sys
sys.modules["torch"] = None
import textprep as tp

data, encoder, export = sys.argv[1:]
assert "unpacked" in tp.__file__
assert tp.inspect(data, model=encoder)["rows"] == tp.prepare(data, "rows.parquet", model=encoder)
tp.train("rows.parquet", out="run", method="ngrams")
assert tp.predict("run", ["a great film"])["prediction"][0].as_py() == "good"
assert len(tp.predict(export, data)) > 0
assert "load_encoder" in pydoc.render_doc(tp, renderer=pydoc.plaintext)

for call in [
    lambda: tp.train(data, out="other"),
    lambda: tp.train(data, out="other", method="auto"),
    lambda: tp.search(data, out="other"),
    lambda: tp.distill("run", data, out="other"),
    lambda: tp.audit(data),
    lambda: tp.predict(encoder, data),
    lambda: tp.export(encoder, "other"),
    lambda: tp.load_encoder(encoder),
    lambda: tp.fit(None, labels=["a", "b"], out="other"),
    lambda: __import__("textprep.pipes"),
    lambda: __import__("textprep.compat.torchtext"),
]:
    try:
        call()
    except tp.TextprepError as error:
        print(error)
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def test_it_has_the_same_dependencies_but_for_torch():
    full, lite = project(ROOT), project(LITE)
    assert lite["dependencies"] == [one for one in full["dependencies"] if not one.startswith("torch")]
    for extra, wanted in lite["optional-dependencies"].items():
        assert wanted == [one for one in full["optional-dependencies"][extra] if "onnxscript" not in one]
    for key in ("requires-python", "scripts", "license"):
        assert lite[key] == full[key]


def test_its_wheel_runs_what_needs_no_torch_and_explains_the_rest(reviews_csv, finished_run, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=LITE, check=True
    )
    [wheel] = tmp_path.glob("textprep_lite-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "unpacked")
        packed = set(archive.namelist())
    sources = [path for path in (ROOT / "textprep").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= packed

    export = ROOT / "tests/released/samples/onnx-roberta"
    command = [sys.executable, "-c", WITHOUT_TORCH, reviews_csv, finished_run / "model", export]
    done = subprocess.run(command, cwd=tmp_path / "unpacked", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    errors = done.stdout.splitlines()
    assert len(errors) == WITHOUT_TORCH.count("lambda")
    assert all("needs torch" in error and '"pip install ."' in error for error in errors)
    assert not (tmp_path / "unpacked/other").exists()
