import shutil

import pytest

import textprep as tp
from tests.tiny import find_file

GPT2 = "openai-community/gpt2"
TEXTS = ["hide new secretions", "so  'tis fine", "a <pad> <|endoftext|> b", "cafe\u0301 中文 🙂", ""]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, roberta):
    """GPT-2's real files, and a dict.txt in fairseq's format derived from roberta-base's vocabulary."""
    folder = tmp_path_factory.mktemp("fairseq")
    encoder = tp.Vocab.load(shutil.copy(find_file(GPT2, "vocab.json"), folder / "encoder.json"))
    shutil.copy(find_file(GPT2, "merges.txt"), folder / "vocab.bpe")
    gpt2_ids = {token: code for code, token in enumerate(encoder)}
    symbols = [gpt2_ids.get(token, token) for token in list(roberta.vocab)[4:-1]]
    assert symbols[:3] == [13, 262, 11]  # ".", " the" and ",": the two numberings do differ.
    (folder / "dict.txt").write_text("".join(f"{symbol} 1\n" for symbol in symbols))
    return folder


@pytest.mark.slow
def test_the_three_files_give_robertas_ids(folder, roberta):
    named = tp.load_tokenizer(folder / "encoder.json", folder / "vocab.bpe", dictionary=folder / "dict.txt")
    for tokenizer in [named, tp.load_tokenizer(folder)]:
        assert tokenizer.vocab == roberta.vocab
        assert tp.encode(TEXTS, tokenizer) == tp.encode(TEXTS, roberta)


def test_gpt2s_tokens_look_up_to_robertas_ids(folder, roberta):
    tokens = tp.tokenize(TEXTS, tp.load_tokenizer(folder / "encoder.json", folder / "vocab.bpe"))
    assert tp.add_tokens(tp.lookup(tokens, roberta.vocab), begin=0, end=2) == tp.encode(TEXTS, roberta)


def test_a_dictionary_of_another_model_is_refused(folder, tmp_path):
    (tmp_path / "dict.txt").write_text("the 9\n0 3\n")
    with pytest.raises(tp.TextprepError, match="does not list the ids of 50,255 tokens"):
        tp.load_tokenizer(folder / "encoder.json", folder / "vocab.bpe", dictionary=tmp_path / "dict.txt")
    with pytest.raises(tp.TextprepError, match="needs both a vocabulary file and a merges file"):
        tp.load_tokenizer(folder, dictionary=folder / "dict.txt")
