"""The DuckDB and Spark recipes of use-other-libraries.md, run as they are printed there, on local engines."""

import os
import shutil
import sys

import pyarrow as pa
import pytest
from transformers import AutoTokenizer

from tests.pages import ROOT, blocks
from textprep.testing import assert_frames_equal

PAGE = ROOT / "docs/guides/use-other-libraries.md"


def follow_recipe(library):
    """Run the page's first block and then the library's, as a script would, on several frames of rows."""
    script = {"__name__": "__main__"}
    exec(blocks(PAGE, "python")[0], script)
    texts = [*script["texts"], None] * 700
    table = script["table"] = pa.table({"text": texts, "label": range(len(texts))})
    [recipe] = (code for code in blocks(PAGE, "py") if library in code)
    exec(recipe, script)

    reference = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    ids = [*reference(script["texts"], truncation=True, max_length=16)["input_ids"], None] * 700
    return script["encoded"], table.append_column("input_ids", pa.array(ids))


def test_duckdb():
    pytest.importorskip("duckdb")
    encoded, expected = follow_recipe("duckdb")
    assert_frames_equal(pa.table(encoded.order("label")), expected)


@pytest.fixture
def local_spark(monkeypatch, tmp_path):
    """Start a session that listens only on loopback. The recipe's `getOrCreate` finds it."""
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.local.dir": str(tmp_path),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "1000",
    }
    session = sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield
    session.stop()


@pytest.mark.slow
def test_spark(local_spark):
    encoded, expected = follow_recipe("pyspark")
    assert_frames_equal(encoded.toArrow().sort_by("label"), expected)
