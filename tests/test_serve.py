"""examples/serve.py as a real process, on loopback."""

import http.client
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import textprep as tp
from tests import tiny
from tests.pages import ROOT

MODEL = tiny.SAMPLES / "onnx-roberta"  # It starts without torch.


@pytest.fixture(scope="module")
def post():
    def send(body):
        connection = http.client.HTTPConnection("127.0.0.1", int(address[1]), timeout=60)
        connection.request("POST", "/predict", json.dumps(body) if isinstance(body, dict) else body)
        response = connection.getresponse()
        return response.status, json.loads(response.read())

    command = [sys.executable, ROOT / "examples/serve.py", MODEL, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(
                filter(None, (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr))
            )
            yield send
        finally:
            server.kill()


def test_32_clients_at_once_get_their_own_answers(post):
    queries = [{"texts": [text, "<s> ☕", ""], "top_k": 2} for text, _ in tiny.reviews(128)]
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(post, queries))
    model = tp.load_model(MODEL)
    for query, (status, rows) in zip(queries, responses, strict=True):
        assert (status, [row["text"] for row in rows]) == (200, query["texts"])
        expected = model.predict(query["texts"], top_k=2)["top_probabilities"][0].as_py()
        assert rows[0]["top_probabilities"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"\xff{", 422),
        (b'{"texts": ["\\ud800"]}', 422),
        (b"[" * 5000, 422),
        ({"texts": []}, 422),
        ({"texts": "/etc/hostname"}, 422),
        ({"texts": [1]}, 422),
        ({"texts": ["a"] * 65}, 422),
        ({"texts": ["a" * 10_001]}, 422),
        ({"texts": [["a", "b"]]}, 422),
        ({"texts": ["a", ["a", "b"]]}, 422),
        ({"texts": ["a"], "top_k": 0}, 422),
        ({"texts": ["a"], "out": "file.csv"}, 422),
        (b" " * 1_000_001, 413),
        ([b" " * 100_001] * 10, 413),  # In chunks, with no Content-Length.
    ],
    ids=lambda value: f"{value!s:.30}",
)
def test_a_bad_request_is_refused_and_harms_nothing(post, body, status):
    assert post(body)[0] == status
    assert post({"texts": ["dull"]})[0] == 200
