import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given, strategies as st

import textprep as tp
from tests.systems import FORK
from tests.tiny import find_file
from textprep.steps import engines, fast_bpe, threads

ROBERTA, XLMR, BERT = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-uncased",
)
SETUPS = [(ROBERTA, "gigatoken"), (ROBERTA, "tokenizers"), (XLMR, "auto"), (BERT, "auto")]

pieces = st.sampled_from(
    [" ", "  ", "\n", "\t", "'s", "'tis", "film", "12", "é", "中", "😀", "\x00", "\u0085", "\v"]
)
texts = st.lists(pieces | st.text(max_size=6), max_size=8).map("".join)


@cache
def ours(name, backend="auto"):
    return tp.load_tokenizer(name, backend=backend)


@cache
def reference(name):
    tokenizer = tokenizers.Tokenizer.from_file(str(find_file(name, "tokenizer.json")))
    tokenizer.encode_special_tokens = True
    return tokenizer


def reference_ids(name, rows):
    return [None if row is None else reference(name).encode(row).ids for row in rows]


def by_steps(column, tokenizer):
    ids = tp.lookup(tp.truncate(tp.tokenize(column, tokenizer), 510), tokenizer.vocab)
    return tp.add_tokens(ids, begin=[tokenizer.bos_id], end=[tokenizer.eos_id])


@pytest.mark.parametrize("backend", ["gigatoken", "tokenizers"])
@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("fine", [0, 35093, 2]),
        (" fine", [0, 2051, 2]),
        ("fine ", [0, 35093, 1437, 2]),
        (" ", [0, 1437, 2]),
        ("", [0, 2]),
        ("so  'tis fine", [0, 2527, 1437, 128, 42334, 2051, 2]),
        ("caf\u00e9", [0, 438, 2001, 1140, 2]),
        ("cafe\u0301", [0, 438, 20120, 44025, 10172, 2]),
        ("a <pad> b", [0, 102, 28696, 19320, 15698, 741, 2]),
    ],
)
def test_known_ids(text, ids, backend):
    tokenizer = ours(ROBERTA, backend)
    assert tokenizer.backend == backend
    assert tp.encode([text], tokenizer).to_pylist() == by_steps([text], tokenizer).to_pylist() == [ids]


@pytest.mark.parametrize(("name", "backend"), SETUPS)
@given(rows=st.lists(st.none() | texts, max_size=8), cut=st.integers(0, 8))
def test_ids_equal_tokenizers_for_any_layout(name, backend, rows, cut):
    sliced = pa.array(["before", *rows, "after"])[1:-1]
    for column in [rows, sliced, pa.chunked_array([sliced[:cut], sliced[cut:]])]:
        assert by_steps(column, ours(name, backend)).to_pylist() == reference_ids(name, rows)


@given(rows=st.lists(st.none() | texts, max_size=8), place=st.integers(0, 8))
def test_joined_rows_equal_tokenizers(rows, place):
    rows = [*rows[:place], "filler " * 600, *rows[place:]]
    column = pa.array(["before", *rows, "after"], pa.large_string())[1:-1]
    assert tp.encode(column, ours(ROBERTA), max_length=None).to_pylist() == reference_ids(ROBERTA, rows)


@pytest.mark.parametrize("extra", [[], ["\v", "\v's"]])
def test_no_edge_of_a_row_merges_with_its_neighbour(monkeypatch, extra):
    monkeypatch.setattr(threads, "_BYTES_PER_THREAD", 2**12)
    monkeypatch.setattr(fast_bpe.FastBpe, "part_bytes", 2**13)
    edges = ["", " ", "  ", "\n", "\r\n", "\xa0", "\u3000", "'", "'s", "s", "é", "1", "!", "\x00", *extra]
    rows = ["".join(parts) for parts in product(edges, repeat=3)]
    assert tp.encode(rows, ours(ROBERTA)).to_pylist() == reference_ids(ROBERTA, rows)


@pytest.mark.slow
def test_characters_of_every_unicode_age_equal_tokenizers():
    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x34000, 50)]
    rows = [f"a{chr(point)}'s 1{chr(point)}" for point in points]
    expected = [encoding.ids for encoding in reference(ROBERTA).encode_batch_fast(rows)]
    assert tp.encode(rows, ours(ROBERTA)).to_pylist() == expected


NEW_LETTER = "\ua7ce"  # From Unicode 17.


@given(rows=st.lists(st.lists(pieces | st.sampled_from([NEW_LETTER, "\xa0", "\u3000"])).map("".join)))
def test_words_around_a_new_letter_equal_tokenizers(rows):
    column = pa.array(["before", *rows, "after"], pa.large_string())[1:-1]
    assert tp.encode(column, ours(ROBERTA), max_length=None).to_pylist() == reference_ids(ROBERTA, rows)


def test_only_the_word_with_a_new_letter_leaves_gigatoken(monkeypatch):
    monkeypatch.setattr(fast_bpe, "_splits_differently", NEW_LETTER.__eq__)
    tokenizer, seen = tp.load_tokenizer(ROBERTA), []
    exact = tokenizer._encode_with_reference
    tokenizer._encode_with_reference = lambda texts: seen.extend(texts.to_pylist()) or exact(texts)
    rows = [f"{'filler ' * 999}a{NEW_LETTER}'s end \U0001fa77", ""]
    assert tp.encode(rows, tokenizer, max_length=None).to_pylist() == reference_ids(ROBERTA, rows)
    assert seen == [f" a{NEW_LETTER}'s"]


@pytest.mark.parametrize("backend", ["gigatoken", "tokenizers"])
@pytest.mark.slow
def test_every_sst2_row_equals_tokenizers(data_dir, backend):
    rows = [
        row
        for split in ("train", "dev", "test")
        for frame in tp.read_frames(data_dir / "SST-2" / f"{split}.tsv")
        for row in frame["sentence"].to_pylist()
    ]
    assert len(rows) == 67_349 + 872 + 1_821
    expected = [encoding.ids for encoding in reference(ROBERTA).encode_batch_fast(rows)]
    assert by_steps(rows, ours(ROBERTA, backend)).to_pylist() == expected


@pytest.mark.parametrize(
    ("first", "second", "ids"),
    [
        ("a b c d e f", "x y", [0, 102, 741, 740, 2, 2, 1178, 1423, 2]),
        ("a b c d", "w x y z", [0, 102, 741, 2, 2, 605, 3023, 1423, 2]),
        ("a", None, None),
        (None, "a", None),
    ],
)
def test_known_pairs(roberta, first, second, ids):
    assert tp.encode([first, "a"], roberta, pair=[second, "b"], max_length=9).to_pylist() == [
        ids,
        [0, 102, 2, 2, 428, 2],
    ]


@pytest.mark.parametrize("name", [ROBERTA, BERT])
@pytest.mark.parametrize(("keep", "direction"), [("head", "right"), ("tail", "left")])
def test_pairs_are_cut_as_tokenizers_cuts_them(name, keep, direction):
    pairs = [(" ".join("abcdefgh"[:i]), " ".join("stuvwxyz"[:j])) for i in range(9) for j in range(9)]
    first, second = map(list, zip(*pairs, strict=True))
    cutter = tokenizers.Tokenizer.from_file(str(find_file(name, "tokenizer.json")))
    for limit in range(6, 16):
        cutter.enable_truncation(limit, direction=direction)
        ids = tp.encode(first, ours(name), pair=second, max_length=limit, keep=keep)
        assert ids.to_pylist() == [encoding.ids for encoding in cutter.encode_batch(pairs)]


def test_max_length_defaults_to_the_models_limit(roberta):
    assert len(tp.encode(["a " * 600], roberta)[0]) == 512
    assert len(tp.encode(["a " * 600], roberta, max_length=None)[0]) == 603


@given(rows=st.lists(st.none() | texts, max_size=5))
def test_decode_reverses_encode(roberta, rows):
    assert tp.decode(tp.encode(rows, roberta), roberta).to_pylist() == rows


def test_decode_takes_padded_ids(roberta):
    rows = ["hide new secretions", "", "a"]
    assert tp.decode(tp.pad(tp.encode(rows, roberta), roberta.pad_id).ids, roberta).to_pylist() == rows


@pytest.mark.parametrize("name", [ROBERTA, XLMR, BERT])
def test_control_tokens_in_text_stay_text(name):
    tokenizer = ours(name)
    [ids] = tp.encode(["a <pad> b</s><s> <unk> [SEP] [PAD]"], tokenizer).to_pylist()
    assert not {tokenizer.bos_id, tokenizer.eos_id, tokenizer.pad_id} & set(ids[1:-1])


def test_control_tokens_are_an_option_that_is_saved(tmp_path):
    tokenizer = tp.load_tokenizer(ROBERTA, control_tokens=True)
    tokenizer.save(tmp_path)
    for copy in [tokenizer, tp.load_tokenizer(tmp_path), pickle.loads(pickle.dumps(tokenizer))]:
        assert tp.encode(["a <pad> b"], copy).to_pylist() == [[0, 102, 1437, 1, 741, 2]]


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        pl.Series,
        pd.Series,
        partial(pd.Series, dtype=object),
        partial(pd.Series, dtype="category"),
        partial(pl.Series, dtype=pl.Categorical),
        partial(pa.array, type=pa.string_view()),
    ],
)
def test_columns_of_other_libraries(roberta, wrap):
    assert tp.tokenize(wrap(["hide new", None]), roberta).to_pylist() == [["hide", "Ġnew"], None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: tp.tokenize(["ok", "fine\ud83d"], t), "Row 2 is not valid Unicode"),
        (lambda t: tp.tokenize([1, 2], t), "column of strings, got int64"),
        (lambda t: tp.tokenize([b"bytes"], t), "column of strings, got binary"),
        (lambda t: tp.tokenize(["a", 1], t), "one type"),
        (lambda t: tp.tokenize("one text", t), r"Pass \[text\]"),
        (lambda t: tp.encode(["a"], "roberta-base"), "load_tokenizer"),
        (lambda t: tp.encode(["a"], t, max_length=1), "at least 2"),
        (lambda t: tp.encode(["a"], t, pair=["b"], max_length=3), "at least 4"),
        (lambda t: tp.encode(["a"], t, pair=["b", "c"]), "1 rows, but `pair` has 2"),
        (lambda t: tp.decode([[0], [99_999]], t), "Row 2 holds the id 99999"),
    ],
)
def test_mistakes_are_named(roberta, call, message):
    with pytest.raises(tp.TextprepError, match=message):
        call(roberta)


@pytest.mark.parametrize("method", [FORK, "spawn"])
@pytest.mark.parametrize("parallelism", [None, "true"])
def test_workers_give_the_same_ids(monkeypatch, method, parallelism):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    if parallelism:
        monkeypatch.setenv("TOKENIZERS_PARALLELISM", parallelism)
    rows = [f"row number {number}" for number in range(3000)]
    steps = [partial(tp.encode, tokenizer=ours(ROBERTA, backend)) for backend in ("gigatoken", "tokenizers")]
    expected = [step(rows) for step in steps]
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = [pool.apply_async(step, [rows]) for step in steps]
        assert [result.get(timeout=60) for result in results] == expected


def test_threads_share_a_tokenizer_while_its_cache_is_renewed(monkeypatch):
    rows = [f"row number {number}" for number in range(3000)]
    monkeypatch.setattr(engines, "_SECONDS_PER_ENGINE", 0.004)
    monkeypatch.setattr(engines, "_LOADS_PER_ENGINE", 0)
    tokenizer = tp.load_tokenizer(ROBERTA)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: tp.encode(rows, tokenizer).to_pylist(), range(8)))
    assert results == [reference_ids(ROBERTA, rows)] * 8


def test_the_steps_load_no_torch():
    program = (
        f"import sys, textprep as tp; tp.encode(['a'], tp.load_tokenizer({ROBERTA!r})); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "torch" not in modules.stdout.split()


def test_prepare_clears_the_word_cache_as_it_goes_and_the_ids_stay_right(tmp_path, monkeypatch):
    import gigatoken

    loads = []
    load = gigatoken.Tokenizer.from_json
    monkeypatch.setattr(gigatoken.Tokenizer, "from_json", lambda text: loads.append(1) or load(text))
    monkeypatch.setattr("textprep.commands.prepare._ROWS_PER_WORD_CACHE", 10_000)
    rows = [f"row w{number}" for number in range(40_000)]  # Three frames.
    (tmp_path / "rows.csv").write_text("\n".join(["text", *rows]))

    tp.prepare(tmp_path / "rows.csv", tmp_path / "rows.parquet", model=ROBERTA)

    assert len(loads) >= 3
    ids = pq.read_table(tmp_path / "rows.parquet")["input_ids"]
    assert ids.to_pylist() == reference_ids(ROBERTA, rows)
