"""Unpack a release's samples, and compare today's answers with the recorded ones."""

import json
import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from tests.released import make_samples as made


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def unpack(samples, folder):
    """Copy the samples into `folder`, as they would be if the release had written them there."""
    shutil.copytree(samples, folder, dirs_exist_ok=True)
    for path in made.text_files(folder):
        text = path.read_text(encoding="utf-8")
        if made.PLACEHOLDER in text:
            path.write_text(with_paths(text, folder), encoding="utf-8")
            _update_checksums(path)
    dump = folder / "search/study.sql"
    with closing(sqlite3.connect(folder / "search/study.db")) as store:
        store.executescript(dump.read_text(encoding="utf-8"))
    dump.unlink()
    return folder


def with_paths(text, folder):
    """Spell each stored path as this system does. JSON doubles the backslashes of Windows."""

    def spell(match):
        return json.dumps(str(folder / match[1]))[1:-1]

    return re.sub(rf"{made.PLACEHOLDER}/([\w./-]+)", spell, text)


def _update_checksums(path):
    """Version 2's checksums cover the paths in a file, which have just changed."""
    if path.name == "state.json" and "checksum" in (state := read_json(path)):
        del state["checksum"]
        state["checksum"] = zlib.crc32(json.dumps(state).encode())
        path.write_text(json.dumps(state), encoding="utf-8")
    for run in path.parents[:2]:
        record_path = run / ".textprep-run"
        if record_path.exists() and record_path.stat().st_size:
            record = read_json(record_path)
            name = path.relative_to(run).as_posix()
            if record["files"].get(name):
                record["files"][name] = [zlib.crc32(path.read_bytes())]
                record_path.write_text(json.dumps(record), encoding="utf-8")


def assert_matches(found, recorded, where="the answer"):
    """Numbers may differ as they do between processors, and a mapping may have gained keys."""
    if isinstance(recorded, dict) and "intervals" in recorded and recorded["rows"] < 200:
        # On so few rows, these two intervals were far too narrow. They have been withdrawn.
        withdrawn = {"loss", "rmse"}
        assert not withdrawn & found["intervals"].keys(), where
        kept = {name: ends for name, ends in recorded["intervals"].items() if name not in withdrawn}
        recorded = recorded | {"intervals": kept}
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert key in found, f"{where} has no {key!r}"
            assert_matches(found[key], value, f"{where}[{key!r}]")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for index, value in enumerate(recorded):
            assert_matches(found[index], value, f"{where}[{index}]")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-4, abs=1e-4), where
    else:
        assert found == recorded, where


def assert_predicts(model, recorded):
    found = made.predictions(model)
    assert list(found) == list(recorded)
    assert_matches(found, recorded)


def assert_predicts_in_int8(model, recorded):
    """Processors round 8-bit products differently, so the probabilities get a wider margin."""
    found = made.predictions(model)
    assert list(found) == list(recorded)
    assert found.pop("prediction") == recorded["prediction"]
    for name, probabilities in found.items():
        assert probabilities == pytest.approx(recorded[name], abs=0.01)
