import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textprep as tp
from tests.splitting import read_and_split

FLIPS = 200


@pytest.fixture
def prepared(tiny_model, reviews_csv, tmp_path):
    tp.prepare(reviews_csv, tmp_path / "prepared.parquet", model=tiny_model, max_length=8)
    return tmp_path / "prepared.parquet"


@pytest.fixture
def rows_of(tiny_model):
    def load(path, **settings):
        recipe, split = read_and_split(path, model=tiny_model, dev_fraction=0, **settings)
        return recipe.task.labels, pa.Table.from_batches(split.train.frames()).to_pydict()

    return load


def test_edited_texts_are_tokenized_again(prepared, rows_of, tmp_path, caplog):
    caplog.set_level("INFO", "textprep")
    table = pq.read_table(prepared)
    rows_of(prepared)
    assert "tokenized again" not in caplog.text
    edited = tp.assign(table, text=["warm", *table["text"].to_pylist()[1:]])
    pq.write_table(edited, tmp_path / "edited.parquet")
    pq.write_table(edited.select(["text", "label"]).replace_schema_metadata(), tmp_path / "plain.parquet")
    assert rows_of(tmp_path / "edited.parquet") == rows_of(tmp_path / "plain.parquet", max_length=8)
    assert "edited.parquet have changed" in caplog.text


def test_a_flipped_bit_changes_nothing_or_is_an_error_that_names_the_file(prepared, rows_of):
    expected, content, generator, refused = rows_of(prepared), prepared.read_bytes(), random.Random(0), 0
    for _ in range(FLIPS):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        prepared.write_bytes(damaged)
        try:
            assert rows_of(prepared) == expected
        except tp.TextprepError as error:
            assert "prepared.parquet" in str(error)
            refused += 1
    assert refused > FLIPS / 3
