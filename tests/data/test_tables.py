"""Tables go wherever paths do."""

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests import tiny

ROWS = tiny.reviews(40)
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
TABLES = {
    "dict": lambda: COLUMNS,
    "arrow": lambda: pa.table(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS, index=range(40, 0, -1)).astype({"label": "category"}),
    "polars": lambda: pl.DataFrame(COLUMNS).cast({"label": pl.Categorical}),
    "datasets": lambda: datasets.Dataset.from_dict({k: v[::-1] for k, v in COLUMNS.items()}).select(
        range(39, -1, -1)
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_its_files_results(train, tiny_model, tmp_path, kind):
    results = []
    for name, data in [("table", TABLES[kind]()), ("file", tiny.write_csv(tmp_path / "d.csv", ROWS))]:
        metrics = train(data, dev=data, test=data, out=name, max_steps=2, include_seen=True)
        tp.prepare(data, tmp_path / f"{name}.parquet", model=tiny_model)
        prepared = pq.read_table(tmp_path / f"{name}.parquet", columns=["text", "label", "input_ids"])
        summary = tp.inspect(data, model=tiny_model)
        scores = metrics["dev"], metrics["test"], tp.evaluate(tmp_path / name, data, include_seen=True)
        results.append([tiny.weights_of(tmp_path / name), scores, prepared.to_pydict(), summary["classes"]])
    assert results[0] == results[1]


def test_a_tables_rows_are_named_and_it_must_be_passed_again_to_resume(train, tmp_path, caplog):
    rows = COLUMNS | {"text": ["", *COLUMNS["text"][1:]]}
    train(rows, max_steps=3, callbacks=[tiny.stop_at(1)])
    assert "with no text left out: the table, row 1." in caplog.text
    with pytest.raises(tp.TextprepError, match="Pass the table again"):
        tp.train(out=tmp_path / "run", resume=True)
    assert train(rows, max_steps=3, resume=True)["train"]["steps"] == 3
    with pytest.raises(tp.TextprepError, match="Choose a split"):
        train(datasets.DatasetDict(dict.fromkeys(["train", "validation"], TABLES["datasets"]())), out="other")
