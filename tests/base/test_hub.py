"""Finding a model's files, against a stand-in for the hub on loopback."""

import hashlib
import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import huggingface_hub
import pytest
from huggingface_hub import constants

import textprep as tp
from tests.systems import IS_WINDOWS
from textprep.base.hub import ModelFiles

OLD, NEW = "a" * 40, "b" * 40
FILES = {
    commit: {
        "config.json": json.dumps({"model_type": "bert", "max_position_embeddings": limit}),
        "vocab.txt": f"[UNK]\n[CLS]\n[SEP]\n{words}",
        "textprep.json": f'"{commit}"',
    }
    for commit, limit, words in [(OLD, 8, "tea\n"), (NEW, 16, "cocoa\ntea\n")]
}
FAULTS = {"gated": (403, "GatedRepo"), "private": (401, "RepoNotFound"), "down": (500, ""), "busy": (429, "")}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        revision, name = map(unquote, self.path.partition("/resolve/")[2].split("/", 1))
        commit = {"main": hub.main, "v1": OLD, "refs/pr/1": OLD}.get(revision, revision)
        if hub.fault == "hangs up":
            return
        if hub.fault in FAULTS:
            self.answer(FAULTS[hub.fault][0], {"X-Error-Code": FAULTS[hub.fault][1]})
        elif commit not in FILES:
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif name not in FILES[commit] or not self.path.startswith("/our/model/"):
            self.answer(
                404, {} if hub.is_mirror else {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            )
        else:
            body = FILES[commit][name].encode()
            self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}, body)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:2] if self.server.fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.fault, server.main, server.is_mirror = 0, None, OLD, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
        for name, value in {
            **settings,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        if IS_WINDOWS:  # Few users there may make links, and Wine only pretends to.
            monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # The library waits between its retries.
        huggingface_hub.close_session()  # A new one reads no_proxy.
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def tea(source):
    return tp.encode(["tea"], tp.load_tokenizer(source)).to_pylist()[0][1]


def test_all_files_come_from_the_commit_that_was_resolved(hub):
    files = ModelFiles.resolve("our/model")
    hub.main = NEW
    copy = pickle.loads(pickle.dumps(files))
    assert (str(copy), copy.folder, copy.token_limit, tea(copy)) == ("our/model", None, 8, 3)
    assert OLD in copy.find("textprep.json").read_text(encoding="utf-8")
    assert tea("our/model") == 3  # No look-up moved the cache on to the new commit.


def test_a_revision_follows_the_name(hub):
    hub.main = NEW
    assert [tea(f"our/model{at}") for at in ["", "@v1", "@refs/pr/1", f"@{OLD}", "@main"]] == [4, 3, 3, 3, 4]
    with pytest.raises(tp.TextprepError, match="no revision 'v2'"):
        tea("our/model@v2")


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_cached_model_needs_no_request(hub, is_mirror):
    hub.is_mirror = is_mirror
    assert tea("our/model") == 3
    hub.requests = 0
    assert (tea("our/model"), hub.requests) == (3, 0)
    with pytest.raises(tp.TextprepError, match="no model of that name"):
        tea("our/typo")


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("down", r"down or busy \(HTTP 500\)"),
        ("busy", r"down or busy \(HTTP 429\)"),
        ("gated", "Accept its terms"),
        ("private", "Check the name.*hf auth login"),
        ("hangs up", "cannot be reached|download stopped"),
        ("cut", "download stopped"),
    ],
)
def test_only_a_404_means_absent(hub, fault, advice):
    files = ModelFiles.resolve("our/model")
    hub.fault = fault
    with pytest.raises(tp.TextprepError, match=rf"textprep\.json.*({advice})"):
        files.find("textprep.json")
    hub.fault = None
    assert files.find("textprep.json").read_text(encoding="utf-8") == f'"{OLD}"'
    assert files.find("other.json") is None


def test_offline_the_cached_files_are_the_model(hub, monkeypatch):
    monkeypatch.setitem(FILES[OLD], "tokenizer_config.json", '{"textprep_control_tokens": false}')
    for name in ["config.json", "vocab.txt"]:
        huggingface_hub.hf_hub_download("our/model", name)
    hub.requests = 0
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (tea("our/model"), hub.requests) == (3, 0)
    with pytest.raises(tp.TextprepError, match="HF_HUB_OFFLINE is set"):
        tea("our/model@v1")

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert ModelFiles.resolve("our/model").find("tokenizer_config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(tp.TextprepError, match="HF_HUB_OFFLINE is set"):  # We trained it, so it has one.
        ModelFiles.resolve("our/model").find("textprep.json")


def test_offline_a_partly_cached_model_is_not_called_faulty(hub, monkeypatch):
    huggingface_hub.hf_hub_download("our/model", "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(tp.TextprepError, match="Only part of our/model is cached"):
        tea("our/model")


def test_a_run_folder_stands_for_its_model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text('{"model_type": "roberta", "max_position_embeddings": 514}')
    files = ModelFiles.resolve(tmp_path)
    assert (files.name, files.folder, files.token_limit) == (str(tmp_path), tmp_path / "model", 512)
    assert ModelFiles.resolve(files) is files


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "must hold a JSON object"),
        ('{"vocab_size": "9"}', "vocab_size must be a positive integer"),
        ('{"architectures": "Bert"}', "architectures must be a list"),
        ('{"id2label": {"one": "a"}}', "id2label must be"),
    ],
)
def test_a_wrong_config_is_named(tmp_path, content, message):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(tp.TextprepError, match=message):
        _ = ModelFiles.resolve(tmp_path).config
