"""Calls on inputs of ours, to be answered by the real torchtext and by textprep.compat.torchtext.

Each scenario takes the package and a folder of files, and yields its answers. This file imports neither.
"""

import inspect
import io
import pickle
import shutil
import tarfile
import zipfile
from collections import OrderedDict
from operator import attrgetter

import torch

FILES_BY_MODEL = {
    "openai-community/gpt2": {"vocab.json": "encoder.json", "merges.txt": "vocab.bpe"},
    "google-bert/bert-base-uncased": {"vocab.txt": "bert.txt"},
    "FacebookAI/xlm-roberta-base": {"sentencepiece.bpe.model": "xlmr.model"},
}
TEXTS = [
    "",
    " ",
    "It's a GOOD film, isn't it?! (Mostly.)",
    'She said "no"way; then:yes<br />fine<BR /><br" /><br  />',
    "  two  spaces\tand\nlines \n",
    "3.14, $5+^ and 1,000 a-b_c e-mail@host",
    "Café cafe\u0301 İstanbul ΟΔΟΣ Straße ﬁne",
    "中文。한국 привет 🙂",
    "no\xa0break zero\u200bwidth unit\x1fmark wide\u3000space",
    "[CLS] unaffable [UNK] <pad> <|endoftext|>",
]
ROWS = [[], [[]], [1, 2, 3], [[1, 2, 3], [4], []], ["1", " 2"], [["7"], ["8", "9"]], ["a"]]
NOT_ROWS = ["12", (1, 2), [1.5], [[1], ["a"]], None]
NAMES = {
    "vocab": "Vocab vocab build_vocab_from_iterator Vectors Vectors.get_vecs_by_tokens Vocab.forward "
    "Vocab.set_default_index Vocab.get_default_index Vocab.insert_token Vocab.append_token "
    "Vocab.lookup_token Vocab.lookup_tokens Vocab.lookup_indices Vocab.get_stoi Vocab.get_itos "
    "GloVe FastText",
    "data": "get_tokenizer to_map_style_dataset utils.get_tokenizer utils.ngrams_iterator "
    "functional.to_map_style_dataset bleu_score metrics.bleu_score",
    "models": "RobertaClassificationHead ROBERTA_BASE_ENCODER.get_model XLMR_LARGE_ENCODER.transform",
    "functional": "to_tensor truncate add_token str_to_int",
    "transforms": "Sequential GPT2BPETokenizer BERTTokenizer VocabTransform Truncate AddToken ToTensor "
    "PadTransform LabelToIndex StrToIntTransform GPT2BPETokenizer.add_special_tokens GPT2BPETokenizer.decode "
    "SentencePieceTokenizer",
}
SST2_FILES = {
    "SST-2/train.tsv": 'sentence\tlabel\nso dull \t0\n a 7" flop , café \t0\nNA \t1\n',
    "SST-2/dev.tsv": "sentence\tlabel\r\n007 \t1\r\n",
    "SST-2/test.tsv": "index\tsentence\n0\tno label here . \n",
}
AG_NEWS_FILES = {
    "train.csv": '"3","Tea, again","Prices ""rose""\\\\on Monday."\n"1"," Café","Two\nlines "\n',
    "test.csv": '"4","A title",""\n',
}
IMDB_FILES = {
    "aclImdb/README": "Not a review.",
    "aclImdb/test/neg/0_2.txt": "Weak.",
    "aclImdb/test/pos/0_9.txt": "Warm.",
    "aclImdb/train/urls_neg.txt": "Not a review.",
    "aclImdb/train/neg/1_1.txt": "Dull\x85 and<br />\tcold. ",
    "aclImdb/train/neg/0_3.txt": "Tired café.",
    "aclImdb/train/pos/0_8.txt": '"Superb"',
    "aclImdb/train/unsup/0_0.txt": "No label.",
}
SCENARIOS = {}


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def tarred(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_files(folder, find_file):
    for model, names in FILES_BY_MODEL.items():
        for name, ours in names.items():
            shutil.copy(find_file(model, name), folder / ours)
    (folder / "labels.txt").write_text("spam\n\n not spam \nham\n")
    vectors = b"tea 1 2 0.5\nTea 3 4 -1\ntea 5 6 0\n\xff 0 0 1\ncaf\xc3\xa9 7 8 25e-2\n"
    (folder / "glove.txt").write_bytes(vectors)
    (folder / "fasttext.vec").write_bytes(b"5 3\n" + vectors.replace(b"\n", b" \n"))
    shutil.copy(folder / "fasttext.vec", folder / "wiki.simple.vec")
    write(folder, {"glove.6B.zip": zipped({"glove.6B.50d.txt": vectors, "glove.6B.100d.txt": "tea 9 9 9\n"})})
    write(folder / "datasets/SST2", {"SST-2.zip": zipped(SST2_FILES)})
    write(folder / "datasets/AG_NEWS", AG_NEWS_FILES)
    write(folder / "datasets/IMDB", {"aclImdb_v1.tar.gz": tarred(IMDB_FILES)})


def answers(name, package, folder):
    return [plain(answer) for answer in SCENARIOS[name](package, folder)]


def plain(value):
    if isinstance(value, torch.Tensor):
        return {"tensor": value.tolist(), "dtype": str(value.dtype), "shape": list(value.shape)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items())}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return {
            "raises": next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
        }


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@scenario
def signatures(tt, folder):
    for module, names in NAMES.items():
        for name in names.split():
            parameters = inspect.signature(attrgetter(f"{module}.{name}")(tt)).parameters.values()
            yield f"{name}({', '.join(str(p.replace(annotation=p.empty)) for p in parameters)})"


@scenario
def basic_english(tt, folder):
    yield from map(tt.data.get_tokenizer("basic_english"), TEXTS)


@scenario
def other_word_tokenizers(tt, folder):
    yield from map(tt.data.get_tokenizer(None), TEXTS)
    yield tt.data.get_tokenizer(list)("ab")
    yield attempt(tt.data.get_tokenizer, "basic_english", language="de")
    yield attempt(tt.data.get_tokenizer, "no such tokenizer")


@scenario
def trigrams(tt, folder):
    for text in TEXTS[:5]:
        yield list(tt.data.utils.ngrams_iterator(text.split(), 3))


@scenario
def map_style_dataset(tt, folder):
    dataset = tt.data.to_map_style_dataset(iter([(1, "a"), (0, "b")]))
    yield isinstance(dataset, torch.utils.data.Dataset), len(dataset), dataset[-1], dataset[:1], list(dataset)
    yield list(torch.utils.data.DataLoader(dataset, batch_size=2))


@scenario
def ranked_tokens(tt, folder):
    rows = map(tt.data.get_tokenizer("basic_english"), TEXTS)
    yield tt.vocab.build_vocab_from_iterator(rows, specials=["<unk>", "<pad>"]).get_itos()


@scenario
def building_vocabularies(tt, folder):
    rows = [["b", "a", "c", "c"], [], ["<unk>", "<unk>", "é", "B", "b"]]
    for options in [
        {},
        {"min_freq": 2},
        {"max_tokens": 2},
        {"specials": ["<pad>", "<unk>"], "special_first": False},
        {"specials": ["<pad>", "<unk>"], "max_tokens": 4},
        {"specials": ["<pad>"], "max_tokens": 1},
        {"specials": ["<pad>", "<pad>"]},
    ]:
        made = attempt(tt.vocab.build_vocab_from_iterator, map(iter, rows), **options)
        yield made if isinstance(made, dict) else made.get_itos()
    yield tt.vocab.build_vocab_from_iterator([]).get_itos()
    for options in [{}, {"min_freq": 0}, {"min_freq": 2, "specials": ["a", "x"], "special_first": False}]:
        yield tt.vocab.vocab(OrderedDict(b=1, a=5, z=0, c=2), **options).get_itos()


@scenario
def vocab_methods(tt, folder):
    vocab = tt.vocab.vocab(OrderedDict(tea=2, milk=1), specials=["<unk>"])
    for default in [None, 0, -1, None]:
        vocab.set_default_index(default)
        for copy in [vocab, pickle.loads(pickle.dumps(vocab))]:
            yield copy.get_default_index(), attempt(copy.__getitem__, "x"), attempt(copy, ["milk", "x"])
    yield (
        len(vocab),
        "tea" in vocab,
        "x" in vocab,
        vocab.lookup_indices([]),
        isinstance(vocab, torch.nn.Module),
    )
    yield [attempt(vocab.lookup_token, index) for index in [0, torch.tensor(2), 3, -1]]
    yield vocab.lookup_tokens([2, 1]), attempt(vocab.lookup_tokens, [0, 3])
    vocab.set_default_index(0)
    yield attempt(vocab, "tea"), attempt(list, vocab), attempt(vocab.__contains__, 1)
    for token, index in [("first", 0), ("tea", 0), ("far", 9), ("below", -1), ("last", 4)]:
        yield attempt(vocab.insert_token, token, index), vocab.get_stoi(), vocab["x"]
    yield vocab.append_token("new"), attempt(vocab.append_token, "new"), vocab.get_itos()


@scenario
def vectors(tt, folder):
    for name, limit in [("glove.txt", None), ("fasttext.vec", None), ("glove.txt", 2)]:
        found = tt.vocab.Vectors(name, cache=str(folder), max_vectors=limit)
        yield found.itos, found.stoi, found.dim, found.vectors[: len(found.itos)], "café" in found
    yield len(found), found["tea"], found["x"], found.get_vecs_by_tokens("Tea")
    yield [found.get_vecs_by_tokens(["TEA", "Tea", "X"], lower_case_backup=on) for on in [False, True]]
    yield tt.vocab.Vectors(str(folder / "glove.txt"), str(folder), unk_init=torch.nn.init.ones_)["x"]
    yield attempt(tt.vocab.Vectors, "missing.txt", cache=str(folder))


@scenario
def functional(tt, folder):
    f = tt.functional
    for value in ROWS + NOT_ROWS:
        yield [attempt(f.truncate, value, length) for length in [2, 0, -1]]
        yield attempt(f.add_token, value, 0), attempt(f.add_token, value, "</s>", begin=False)
        yield attempt(f.str_to_int, value)
        yield attempt(f.to_tensor, value), attempt(f.to_tensor, value, -1, torch.int16)


@scenario
def simple_transforms(tt, folder):
    t = tt.transforms
    vocab = tt.vocab.build_vocab_from_iterator([["a", "7", "8", "9"]])
    for transform in [t.Truncate(1), t.AddToken(9, False), t.StrToIntTransform(), t.VocabTransform(vocab)]:
        yield [attempt(transform, value) for value in ROWS + NOT_ROWS]
    yield (
        t.ToTensor(1)([[5], []]),
        t.ToTensor(dtype=torch.float32)([[5]]),
        attempt(t.VocabTransform, {"a": 0}),
    )
    for tensor in [torch.tensor([[1], [2]]), torch.tensor([0.5, 1.0]), torch.arange(4)]:
        yield t.PadTransform(3, 9)(tensor)


@scenario
def labels(tt, folder):
    make, path = tt.transforms.LabelToIndex, str(folder / "labels.txt")
    for labels in [make(["spam", "ham"]), make(label_path=path), make(label_path=path, sort_names=True)]:
        yield (
            labels.label_names,
            [attempt(labels, value) for value in ["ham", ["spam"], [], "x", 1, [["ham"]]]],
        )
    yield attempt(make), attempt(make, ["a"], path), attempt(make, ["a", "a"])


def gpt2(tt, folder, **options):
    return tt.transforms.GPT2BPETokenizer(str(folder / "encoder.json"), str(folder / "vocab.bpe"), **options)


@scenario
def gpt2_pipeline(tt, folder):
    t, ids = tt.transforms, gpt2(tt, folder)
    yield from ids(TEXTS)
    yield [ids.decode(ids(text)) == text for text in TEXTS], ids([]), attempt(ids, [["a"]])
    vocab = tt.vocab.build_vocab_from_iterator(ids(TEXTS), specials=["<s>", "<pad>", "</s>"])
    steps = [ids, t.VocabTransform(vocab), t.Truncate(6), t.AddToken(0), t.AddToken(2, False), t.ToTensor(1)]
    pipeline = pickle.loads(pickle.dumps(t.Sequential(*steps)))
    yield pipeline(TEXTS), pipeline(TEXTS[2]), pipeline[:2](TEXTS[2])


@scenario
def gpt2_special_tokens(tt, folder):
    tokens = gpt2(tt, folder, return_tokens=True)
    yield tokens(TEXTS[2])
    specials = {"additional_special_tokens": ["<x>", "tea"], "pad_token": "<p>", "unk_token": "<|endoftext|>"}
    yield tokens.add_special_tokens(specials), attempt(tokens.add_special_tokens, {"other": "<y>"})
    yield tokens(["a <x> b<p>c", "a  <x>\nb", " <x> <p> ", "<x>'s steam", TEXTS[-1]])
    yield tokens.decode(["50257", "50258", "64", "275", "50256", "275"]), attempt(tokens.decode, ["99999"])


@scenario
def bert(tt, folder):
    make, path = tt.transforms.BERTTokenizer, str(folder / "bert.txt")
    ids = make(path)
    yield from ids(TEXTS)
    yield ids("one text"), ids([]), ids("a" * 101)
    for lower, strip in [(True, False), (False, None), (False, False), (False, True)]:
        yield make(path, lower, strip, return_tokens=True)("café Café cafe")
    keeping = make(path, return_tokens=True, never_split=["[CLS]", "a.b", "Tea"])
    yield keeping(["[CLS] x[CLS]y [cls] [CLS].", "a.b xa.b", "Tea tea"])


@scenario
def named_vectors(tt, folder):
    v, cache = tt.vocab, str(folder)
    for found in [
        v.GloVe("6B", 50, cache=cache),
        v.GloVe(name="6B", dim="100", cache=cache),
        v.FastText("simple", cache=cache, max_vectors=2),
    ]:
        yield found.itos, found.dim, found["tea"], isinstance(found, v.Vectors)
    yield attempt(v.GloVe, "7B", cache=cache), attempt(v.GloVe, "6B", 7, cache=cache)
    yield {name: url.partition(":")[2] for name, url in v.GloVe.url.items()}, v.FastText.url_base


@scenario
def sentencepiece(tt, folder):
    make = tt.transforms.SentencePieceTokenizer
    pieces = pickle.loads(pickle.dumps(make(str(folder / "xlmr.model"))))
    yield from pieces(TEXTS)
    yield pieces("one text \U0001fae8"), pieces([]), attempt(pieces, [["a"]])
    yield attempt(make, str(folder / "labels.txt"))


@scenario
def bleu(tt, folder):
    def score(*arguments):
        return round(tt.data.metrics.bleu_score(*arguments), 5)

    candidates = [text.split() for text in ["the tea is hot and the tea is green", "no milk", ""]]
    references = [
        [text.split() for text in texts]
        for texts in [
            ["the tea is hot and green", "so the tea is green and it is very hot"],
            ["no", "a b c"],
            ["x"],
        ]
    ]
    for rows in [slice(None), slice(1), slice(1, 2), slice(2, 3), slice(0)]:
        for options in [(), (1, [1.0]), (2, [0.3, 0.7])]:
            yield score(candidates[rows], references[rows], *options)
    yield score([["a", "b"]], [[["a", "b", "c", "d"]]], 2, [0.5, 0.5]), score(["abcde"], [["abcdf"]])
    yield (
        attempt(score, candidates, references, 2),
        attempt(score, candidates, []),
        attempt(score, [[]], [[]]),
    )


@scenario
def data_sets(tt, folder):
    for make in [tt.datasets.SST2, tt.datasets.AG_NEWS, tt.datasets.IMDB]:
        pipes = make(str(folder))
        yield type(pipes).__name__, [list(pipe) for pipe in pipes]
        train = make(root=str(folder), split="train")
        yield isinstance(train, torch.utils.data.IterDataPipe), list(train) == list(train)
        yield type(next(iter(train))).__name__, len(make(str(folder), split=("test",)))
        yield attempt(make, str(folder), split="valid")
        yield list(torch.utils.data.DataLoader(train, batch_size=2))


@scenario
def rows2columnar(tt, folder):
    def batches(split="train"):
        return tt.datasets.SST2(str(folder), split=split).batch(2)

    yield list(batches().rows2columnar(["text", "label"]))
    yield list(batches("test").rows2columnar(column_names=["text", "label"]))
    for names in [None, ["b"]]:
        dicts = batches().map(lambda rows: [{"a": text, "b": label} for text, label in rows])
        yield list(dicts.rows2columnar(names))


@scenario
def classification_head(tt, folder):
    for options in [{}, {"inner_dim": 2, "activation": torch.nn.Tanh}]:
        head = tt.models.RobertaClassificationHead(3, 4, **options).eval()
        for weight in head.state_dict().values():
            weight.copy_(torch.arange(weight.numel()).view_as(weight) % 5 - 2)
        yield {name: weight.shape for name, weight in head.state_dict().items()}
        yield (1000 * head(torch.arange(24.0).view(2, 3, 4) / 8)).round()


@scenario
def differences(tt, folder):
    """Where torchtext leaves GPT-2's and BERT's own rules. These answers are not meant to agree."""
    yield from gpt2(tt, folder, return_tokens=True)(["so  'tis fine", "\xa0\xa0a"])
    yield from tt.transforms.BERTTokenizer(str(folder / "bert.txt"), return_tokens=True)(
        ["a\0 b", "a\u2028b"]
    )
