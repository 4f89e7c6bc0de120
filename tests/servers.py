"""Servers on loopback for the tests of URLs: a web server that can misbehave, and moto's S3."""

import base64
import json
import re
import threading
import zlib
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote

import pytest


class WebServer(ThreadingHTTPServer):
    """Serves a folder. Its attributes say how."""

    has_ranges = True
    framing = "length"  # Or "chunked", or "close" for a body that ends only with its connection.
    drops = 0  # How many of the next bodies are cut in half. Those of one byte are left whole.
    status = None  # The answer to every request.
    login = None  # The "user:password" that a request needs.
    query = (
        None  # The query that a request needs, exactly as it is written. As in S3, it hides what is missing.
    )
    sent_bytes = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        pass  # A client hangs up on a body that it does not need.


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        login = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        has_query = not server.query or (self.path.partition("?")[2] == server.query and path.exists())
        if server.status or self.headers["Authorization"] != login or not has_query:
            self.send_error(server.status or 403)
        elif path.is_file():
            self._send(path.read_bytes())
        else:
            getattr(super(), f"do_{self.command}")()

    def _send(self, data):
        server, version = self.server, zlib.crc32(data)
        asked = server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        self.send_response(206 if asked else 200)
        self.send_header("Content-Type", "text/html" if data.startswith(b"<html>") else "text/plain")
        self.send_header("ETag", f'"{version}"')
        if asked:
            start, end = int(asked[1]), min(int(asked[2] or len(data)), len(data) - 1)
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(data)}")
            data = data[start : end + 1]
        is_cut = self.command == "GET" and len(data) > 1 and server.drops > 0
        server.drops -= is_cut
        if server.framing == "length":
            self.send_header("Content-Length", len(data))
        elif server.framing == "chunked":
            self.send_header("Transfer-Encoding", "chunked")
            data = b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)
        self.close_connection = is_cut or server.framing == "close"
        self.end_headers()
        if self.command != "HEAD":
            server.sent_bytes += len(data)
            with suppress(ConnectionError):
                self.wfile.write(data[: len(data) // 2] if is_cut else data)


class HubHandler(_Handler):
    """A stand-in for the hub's API, with the served folder as its one data set."""

    def do_GET(self):
        address = re.fullmatch(r"(?:/api)?/datasets/me/set(?:/(\w+)/main/?([^?]*))?.*", self.path)
        if address[1] == "resolve":
            self.path = f"/{address[2]}"
            super().do_GET()
        elif address[1] != "tree":
            self._answer({"id": "me/set"})
        elif (folder := Path(self.directory, unquote(address[2]))).is_dir():
            self._answer(list(map(self._entry, folder.iterdir())))
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", 0)
            self.end_headers()

    def do_POST(self):
        [name] = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        path = Path(self.directory, name)
        self._answer([self._entry(path)] if path.exists() else [])

    def _entry(self, path):
        kind, name = "directory" if path.is_dir() else "file", path.relative_to(self.directory).as_posix()
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": str(path.stat().st_mtime_ns)}

    def _answer(self, value):
        self._send(json.dumps(value).encode())


@contextmanager
def web_server(folder, handler=_Handler):
    pytest.importorskip("aiohttp", reason="fsspec's driver for HTTP needs aiohttp")
    with WebServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def s3_server():
    """Yield the `storage_options` of a new S3 on loopback. With them, a client asks no other address."""
    pytest.importorskip("s3fs", reason="s3fs is not installed")
    moto = pytest.importorskip("moto.server", reason="moto's server is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            yield {
                "key": "dummy-key",
                "secret": "dummy-secret",
                "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
                "client_kwargs": {"region_name": "eu-west-1"},
            }
        finally:
            server.stop()
