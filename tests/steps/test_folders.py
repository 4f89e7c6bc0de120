"""Tokenizer folders with every kind of saved setting, against transformers."""

import json
import pickle
from functools import cache

import pytest
import tokenizers
import transformers
from packaging.version import Version
from tokenizers import models, normalizers, pre_tokenizers, trainers

import textprep as tp
from textprep.base.hub import ModelFiles

TEXTS = [
    "The film is GREAT, très naïve  Café!",
    " leading and trailing \n",
    "``quoted'' 中文 ﬁrst 12,345\tx",
    "<e1>Paris</e1> is in <e2> France, covid19 Covid19",
    "",
]
ANGLED, SQUARE = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCABULARIES = {
    "roberta": ("BPE", ANGLED),
    "bart": ("BPE", ANGLED),
    "deberta": ("BPE", SQUARE),
    "gpt2": ("BPE", ["<|endoftext|>"]),
    "bert": ("WordPiece", SQUARE),
    "distilbert": ("WordPiece", SQUARE),
    "mpnet": ("WordPiece", [*ANGLED, "[UNK]"]),
    "xlm-roberta": ("Unigram", ANGLED),
    "camembert": ("Unigram", [*ANGLED, "<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"]),
    "albert": ("Unigram", ["<pad>", "<unk>", *SQUARE[2:]]),
    "deberta-v2": ("Unigram", SQUARE),
}
SETTINGS = [
    {},
    {"add_prefix_space": True, "do_lower_case": False, "truncation_side": "left"},
    {"add_prefix_space": False, "do_lower_case": True, "strip_accents": False, "keep_accents": True},
    {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False, "split_by_punct": True},
    {"additional_special_tokens": ["<e1>", "</e1>"]},
    {"extra_special_tokens": {"entity_token": "<e2>"}},
    {"extra_special_tokens": ["<e2>"], "split_special_tokens": True},
    {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": True, "do_lower_case": True},
]


@cache
def trained(model_type):
    """A new tokenizer.json, with no post-processor."""
    kind, specials = VOCABULARIES[model_type]
    options = {"special_tokens": specials, "show_progress": False}
    if kind == "BPE":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    elif kind == "WordPiece":
        tokenizer = tokenizers.Tokenizer(models.WordPiece())
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    else:
        tokenizer = tokenizers.Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>" if "<unk>" in specials else "[UNK]", **options)
    tokenizer.train_from_iterator([*TEXTS, *map(str.lower, TEXTS), "tres naive cafe"], trainer)
    return tokenizer.to_str()


def write(folder, model_type, settings=None, **other_files):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(trained(model_type), encoding="utf-8")
    files = {"config": {"model_type": model_type}, "tokenizer_config": settings or {}, **other_files}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def assert_same_ids(ours, folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert tp.encode(TEXTS, ours).to_pylist() == theirs(TEXTS)["input_ids"]
    first, second = TEXTS[:4], TEXTS[3::-1]
    assert tp.encode(first, ours, pair=second).to_pylist() == theirs(first, second)["input_ids"]
    cut = theirs(TEXTS, truncation=True, max_length=5)["input_ids"]
    assert tp.encode(TEXTS, ours, max_length=5).to_pylist() == cut


def assert_agrees(source, tmp_path):
    """As it is, pickled, and saved again."""
    tokenizer = tp.load_tokenizer(source)
    assert_same_ids(tokenizer, source)
    tokenizer.save(tmp_path / "saved")
    assert_same_ids(tokenizer, tmp_path / "saved")
    for copy in [tp.load_tokenizer(tmp_path / "saved"), pickle.loads(pickle.dumps(tokenizer))]:
        assert copy.fingerprint == tokenizer.fingerprint
        assert tp.encode(TEXTS, copy, max_length=9) == tp.encode(TEXTS, tokenizer, max_length=9)
    return tokenizer


@pytest.mark.parametrize("settings", SETTINGS, ids=",".join)
@pytest.mark.parametrize("model_type", VOCABULARIES)
def test_saved_settings(tmp_path, model_type, settings):
    if model_type in ("albert", "camembert") and Version(transformers.__version__) < Version("5.14"):
        pytest.skip("Before 5.14, transformers ignores some saved settings of these two tokenizers")
    if VOCABULARIES[model_type][0] == "Unigram" and settings.get("split_special_tokens"):
        settings = {"split_special_tokens": True}  # <e2> would be a control token, which we split further.
    assert_agrees(write(tmp_path / "model", model_type, settings), tmp_path)


@pytest.mark.parametrize("model_type", ["roberta", "bert", "xlm-roberta"])
@pytest.mark.parametrize("layout", ["side files", "in the config", "saved by transformers"])
def test_added_tokens_and_markers(tmp_path, model_type, layout):
    folder, size = tmp_path / "model", tokenizers.Tokenizer.from_str(trained(model_type)).get_vocab_size()
    if layout == "side files":
        added = {"<e1>": size + 1, "is in": size}
        write(
            folder, model_type, added_tokens=added, special_tokens_map={"additional_special_tokens": ["<e1>"]}
        )
    elif layout == "in the config":
        added = {size: {"content": "is in"}, size + 1: {"content": "<e1>", "special": True, "lstrip": True}}
        write(folder, model_type, {"added_tokens_decoder": added})
    else:
        theirs = transformers.AutoTokenizer.from_pretrained(write(folder, model_type))
        theirs.add_tokens(["is in"])
        theirs.add_special_tokens({"additional_special_tokens": ["<e1>"]})
        theirs.save_pretrained(folder)
    tokenizer = assert_agrees(folder, tmp_path)
    for copy in [tokenizer, tp.load_tokenizer(tmp_path / "saved")]:
        [ids] = tp.encode(["a<e1>b </s> <pad> <s> [SEP] [PAD]"], copy).to_pylist()
        assert size + 1 in ids
        assert not {copy.bos_id, copy.eos_id, copy.pad_id} & set(ids[1:-1])
        assert tp.decode([[size + 1]], copy).to_pylist() == [""]


@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/roberta-base",
        "google-bert/bert-base-cased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",  # It has only a vocab.txt.
    ],
)
def test_published_models(name):
    assert_same_ids(tp.load_tokenizer(name), name)


def test_a_vocab_txt_is_not_taken_for_berts_where_the_config_names_another_class(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*SQUARE, "tea", "##s"]))
    assert tp.encode(["Teas?"], tp.load_tokenizer(tmp_path)).to_pylist() == [[2, 5, 6, 1, 3]]
    (tmp_path / "config.json").write_text(
        '{"model_type": "bert", "tokenizer_class": "BertJapaneseTokenizer"}'
    )
    with pytest.raises(tp.TextprepError, match=r"neither tokenizer\.json"):
        tp.load_tokenizer(tmp_path)


@pytest.mark.parametrize("name", ["RobertaTokenizer", "PreTrainedTokenizerFast"])
def test_bpe_dropout_is_off(tmp_path, name):
    expected = tp.encode(TEXTS * 5, tp.load_tokenizer(write(tmp_path, "roberta", {"tokenizer_class": name})))
    definition = json.loads(trained("roberta"))
    definition["model"]["dropout"] = 0.5
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    assert tp.encode(TEXTS * 5, tp.load_tokenizer(tmp_path)) == expected


def test_a_vocabulary_of_another_kind_keeps_its_own_rules(tmp_path, caplog):
    write(tmp_path, "bert", config={"model_type": "roberta"})
    with pytest.raises(tp.TextprepError, match="Give the tokenizer a post-processor"):
        tp.load_tokenizer(tmp_path)
    own = tokenizers.Tokenizer.from_str(trained("bert"))
    own.normalizer = normalizers.Lowercase()
    own.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    own.save(str(tmp_path / "tokenizer.json"))
    assert tp.encode(TEXTS, tp.load_tokenizer(tmp_path)).to_pylist() == [own.encode(t).ids for t in TEXTS]
    assert "transformers would give other ids" in caplog.text


def test_a_model_stored_before_markers_keeps_its_ids(tmp_path):
    stored = tokenizers.Tokenizer.from_str(trained("roberta"))
    stored.add_special_tokens(["<e1>"])
    old = {"tokenizer_class": "PreTrainedTokenizerFast", "textprep_control_tokens": False}
    write(tmp_path, "roberta", old | {"split_special_tokens": True})
    stored.save(str(tmp_path / "tokenizer.json"))
    stored.encode_special_tokens = True
    before = tp.load_tokenizer(tmp_path)
    assert tp.encode(TEXTS, before).to_pylist() == [stored.encode(text).ids for text in TEXTS]

    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert tp.load_tokenizer(tmp_path).fingerprint != before.fingerprint


def test_the_fingerprint_in_prepared_files_holds(roberta):
    assert roberta.fingerprint == "7bb29704a14e8a5249869e58d64c7aba8a5340141c49bfe143564d4bf6ff8e2e"


@pytest.mark.parametrize(
    "settings",
    [[], {"do_lower_case": "no"}, {"added_tokens_decoder": 3}, {"pad_token": {}}, {"model_max_length": "x"}],
)
def test_wrong_settings_are_refused(tmp_path, settings):
    write(tmp_path, "bert", tokenizer_config=settings)
    with pytest.raises(tp.TextprepError, match="Restore"):
        tp.load_tokenizer(tmp_path)


def test_a_vocabulary_with_no_unknown_token_is_named(tmp_path):
    (tmp_path / "vocab.txt").write_text("[CLS]\n[SEP]\ntea\n")
    with pytest.raises(tp.TextprepError, match=r"Missing \[UNK\]"):
        tp.encode(["cocoa"], tp.load_tokenizer(tmp_path))


def test_save_breaks_no_folder(tmp_path):
    foreign = write(tmp_path / "foreign", "roberta")
    first, second = tp.load_tokenizer(foreign), tp.load_tokenizer(write(tmp_path / "other", "bert"))
    before = {path: path.read_bytes() for path in foreign.iterdir()}
    with pytest.raises(tp.TextprepError, match="another program's"):
        first.save(foreign)
    assert before == {path: path.read_bytes() for path in foreign.iterdir()}

    ours = tmp_path / "ours"
    second.save(ours)
    first.save(ours, max_length=7, keep="tail")
    (ours / "config.json").write_text("{}")
    with pytest.raises(tp.TextprepError, match="a model with another tokenizer"):
        second.save(ours)
    first.save(ours)
    kept = tp.load_tokenizer(ModelFiles.resolve(ours))
    assert tp.encode(TEXTS, kept) == tp.encode(TEXTS, first, max_length=7, keep="tail")


def test_paths_may_start_at_home(tmp_path, monkeypatch):
    tokenizer = tp.load_tokenizer(write(tmp_path / "model", "roberta"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    tokenizer.save("~/t")
    tokenizer.vocab.save("~/v.json")
    (tmp_path / "vectors.txt").write_text("The 1 2\n")
    assert tp.load_tokenizer("~/t").vocab == tp.load_tokenizer("~/t/tokenizer.json").vocab == tokenizer.vocab
    assert tp.load_vectors("~/vectors.txt", tp.Vocab.load("~/v.json")).found.sum() == 1
