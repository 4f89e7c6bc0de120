"""Data sets, vectors and tokenizers, from the user's folders and from a local server."""

import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from huggingface_hub import close_session, constants
from torch.utils.data import DataLoader

from tests.compat.scenarios import AG_NEWS_FILES, IMDB_FILES, SST2_FILES, tarred, write, zipped
from textprep.base import download
from textprep.compat.torchtext import datasets, transforms, vocab
from textprep.errors import TextprepError

SERVED = {
    "SST-2.zip": zipped(SST2_FILES),
    "test.csv": AG_NEWS_FILES["test.csv"].encode(),
    "aclImdb_v1.tar.gz": tarred(IMDB_FILES),
    "glove.6B.zip": zipped({"glove.6B.50d.txt": "tea 1 2\n", "glove.6B.100d.txt": "tea 3 4\n", "../x": ""}),
    "wiki.en.vec": b"1 2\ntea 5 6\n",
    "one/vocab.txt": b"[UNK]\ntea\n",
    "two/vocab.txt": b"[UNK]\nmilk\ntea\n",
}
DATA_SETS = [
    ("SST2", "SST-2.zip", [("no label here .",)]),
    ("AG_NEWS", "test.csv", [(4, "A title ")]),
    ("IMDB", "aclImdb_v1.tar.gz", [(1, "Weak."), (2, "Warm.")]),
]


class Files(SimpleHTTPRequestHandler):
    def log_request(self, *arguments):
        self.server.requests += 1


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("served")
    write(folder, SERVED)
    md5 = {name: hashlib.md5(content).hexdigest() for name, content in SERVED.items()}
    with HTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        server.requests, server.folder, server.url = 0, folder, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        # Every real address is replaced before the offline switch is lifted.
        for owner, name, value in [
            (download, "URL", f"{server.url}/SST-2.zip"),
            (download, "MD5", md5["SST-2.zip"]),
            (datasets, "_AG_NEWS_URL", server.url),
            (datasets, "_AG_NEWS_MD5", {"test": md5["test.csv"]}),
            (datasets, "_IMDB_URL", f"{server.url}/aclImdb_v1.tar.gz"),
            (datasets, "_IMDB_MD5", md5["aclImdb_v1.tar.gz"]),
            (vocab.GloVe, "url", {"6B": f"{server.url}/glove.6B.zip"}),
            (vocab.FastText, "url_base", server.url + "/wiki.{}.vec"),
            (constants, "HF_HUB_OFFLINE", False),
        ]:
            monkeypatch.setattr(owner, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for variable in ["TEXTPREP_OFFLINE", "HF_HUB_OFFLINE", "TEXTPREP_SST2_URL"]:
            monkeypatch.delenv(variable, raising=False)
        close_session()  # A new one reads no_proxy.
        yield server
        server.shutdown()
    close_session()


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("name", "file", "rows"), DATA_SETS)
def test_a_data_set_is_downloaded_once_to_torchtexts_folder(server, tmp_path, monkeypatch, name, file, rows):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for _ in range(2):
        assert list(getattr(datasets, name)(split="test")) == rows
    assert server.requests == 1
    assert (tmp_path / "text/datasets" / name / file).read_bytes() == SERVED[file]


@pytest.mark.parametrize(("name", "file", "rows"), DATA_SETS)
def test_a_download_with_another_checksum_is_not_kept(server, tmp_path, name, file, rows):
    write(server.folder, {file: SERVED[file] + b"\n"})
    with pytest.raises(TextprepError, match=f"MD5.*Put a whole copy of .* in {re.escape(str(tmp_path))}"):
        getattr(datasets, name)(tmp_path, "test")
    assert files_in(tmp_path) == []


def test_unpacked_files_need_no_archive(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    write(tmp_path / "datasets/SST2", SST2_FILES)
    write(tmp_path / "datasets/IMDB/aclImdb_v1/test", {"neg": "a\x85b\nc", "pos": "d\n"})
    assert list(datasets.SST2("~", "dev")) == [("007", 1)]
    assert list(datasets.IMDB("~", "test")) == [(1, "a\x85b"), (1, "c"), (2, "d")]
    assert "3 rows, not the usual 25,000" in caplog.text


def test_real_sst2(data_dir, tmp_path, caplog):
    write(tmp_path / "datasets/SST2/SST-2", {f.name: f.read_bytes() for f in data_dir.glob("SST-2/*.tsv")})
    assert [len(pipe) for pipe in datasets.SST2(tmp_path)] == [67_349, 872, 1_821]
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("SST2", {}, "TEXTPREP_OFFLINE"),
        ("SST2", {"SST-2.zip": "a pointer file"}, "not a zip"),
        ("SST2", {"SST-2.zip": zipped({"other": ""})}, "train.tsv"),
        ("SST2", {"SST-2/train.tsv": "fine\t1\n"}, "header"),
        ("SST2", {"SST-2/train.tsv": "sentence\tlabel\n"}, "no rows"),
        ("SST2", {"SST-2/train.tsv": "sentence\tlabel\nfine\t1\nhidden\t-1\n"}, "row 2"),
        ("AG_NEWS", {"train.csv": "Class Index,Title\n3,Tea\n"}, "row 1"),
        ("AG_NEWS", {"train.csv": b"3,caf\xe9\n"}, "utf-8"),
        ("IMDB", {"aclImdb_v1.tar.gz": SERVED["aclImdb_v1.tar.gz"][:-60]}, "ended"),
        ("IMDB", {"aclImdb_v1.tar.gz": tarred({"aclImdb/train/neg/0.txt": "Dull."})}, "lacks"),
    ],
)
def test_the_users_wrong_files_are_refused_and_left_alone(tmp_path, name, files, message):
    write(tmp_path / "datasets" / name, files)
    with pytest.raises(TextprepError, match=f"{message}.*Put a whole copy"):
        getattr(datasets, name)(tmp_path, "train")
    assert files_in(tmp_path / "datasets" / name) == list(files)


def test_a_loader_shuffles_and_its_workers_share_the_rows(tmp_path):
    texts = [f"text {row}" for row in range(50)]
    write(tmp_path / "datasets/AG_NEWS", {"train.csv": "".join(f"1,{text}\n" for text in texts)})
    batches = datasets.AG_NEWS(tmp_path, "train").batch(4).rows2columnar(["label", "text"])
    assert len(batches) == 13
    loader = DataLoader(batches, batch_size=None, shuffle=True)
    assert list(loader) != list(loader)
    loader = DataLoader(batches, batch_size=None, shuffle=True, num_workers=2)
    assert sorted(text for batch in loader for text in batch["text"]) == sorted(texts)
    with pytest.raises(TextprepError, match="a name for each cell"):
        list(datasets.AG_NEWS(tmp_path, "train").batch(4).rows2columnar(["label"]))


def test_vectors_are_downloaded_once_and_only_the_wanted_file_is_unpacked(server, tmp_path):
    cache = tmp_path / "cache"
    for _ in range(2):
        found = [vocab.GloVe("6B", dim, cache=cache) for dim in (50, 100)] + [vocab.FastText(cache=cache)]
        assert [vectors["tea"].tolist() for vectors in found] == [[1, 2], [3, 4], [5, 6]]
    assert server.requests == 2
    names = ["glove.6B.100d.txt", "glove.6B.50d.txt", "glove.6B.zip", "wiki.en.vec"]
    assert files_in(tmp_path) == [f"cache/{name}" for name in names]
    with pytest.raises(RuntimeError, match=r"holds only .*glove\.6B\.50d"):
        vocab.GloVe("6B", 7, cache=cache)


def test_a_failed_download_of_vectors_leaves_nothing(server, tmp_path, monkeypatch):
    with pytest.raises(RuntimeError, match=r"404.*Put the text file"):
        vocab.FastText("xx", cache=tmp_path)
    monkeypatch.setattr(vocab, "_MAX_DOWNLOAD_BYTES", 5)
    with pytest.raises(RuntimeError, match="over the limit of 5 bytes"):
        vocab.FastText(cache=tmp_path)
    assert (server.requests, files_in(tmp_path)) == (2, [])


def test_a_tokenizer_takes_a_url(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTPREP_CACHE", str(tmp_path))
    urls = [f"{server.url}/{name}/vocab.txt" for name in ("one", "two", "one")]
    assert [transforms.BERTTokenizer(url)("tea") for url in urls] == [["1"], ["2"], ["1"]]
    assert server.requests == 2
