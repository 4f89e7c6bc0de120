"""Arrow parses most blocks of JSON Lines, and must give just the rows and the errors that Python gives."""

import gzip
import json
import random

import pyarrow as pa
import pytest

import textprep as tp
from textprep.frames import copies
from textprep.frames.formats import decoding, records

USUAL = ['"a"', '"2024-01-02"', "1", "0.1", "true", "null", '["a", null]', "[1, 2]", "[[0.5], []]", "[]"]
UNUSUAL = [
    *USUAL,
    *[
        '"é\\u00e9\\ud83d\\ude00"',
        '"\\ud83d"',
        '"\\udc00"',
        '"\\u0000"',
        '"a\tb"',
        '"\0"',
        '""',
        '"1"',
        '"\\x"',
    ],
    *["-0", "-0.0", "1.0", "1e2", "1E400", "1e-400", "01", "1.", ".5", "+1", "0.30000000000000004", "-7"],
    *["NaN", "-NaN", "Inf", "Infinity", "-Infinity", str(2**53 + 1), str(2**63), str(-(2**63)), str(2**70)],
    *[
        "[null]",
        "[null, 1]",
        "[null, null, [1.5]]",
        '[1, "a"]',
        "[1,]",
        "{}",
        '{"a":1}',
        '[{"a": 1}]',
        "True",
    ],
]
ODD_LINES = [
    *["", " ", "{}", "null", '"bare"', "[1]", "7", '{"a": 1, "a": 2}', '{"new": 1}', '{"a": null,}', "{} {}"],
    *[
        "{} null {}",
        '{"a":\n null}',
        "{} {}\n",
        "\ufeff{}",
        "{}\r{}",
        '{"\\udc00": 1}',
        '{"a\\u0000": 1}',
        " {} ",
    ],
    *['{"__line__": 1}', "{} // note", "{}\0{}", "{}\u2028", '{"b": null, "a": null}', '{} {"a":\n{}}'],
]


def outcome(path):
    try:
        frames = list(tp.read_frames(path, origin=True, encoding="utf-8"))
    except tp.TextprepError as error:
        return str(error)
    # repr tells -0.0 from 0.0, and finds NaN equal to itself. A frame's size decides where it is cut.
    return [(frame.schema, frame.nbytes, repr(frame.to_pydict())) for frame in frames]


def random_file(rng):
    usual = {key: rng.choice(USUAL) for key in "ab"}
    rows = [dict(usual) for _ in range(12)]
    for _ in range(rng.choice([0, 1, 1, 2])):
        rng.choice(rows)[rng.choice("ab")] = rng.choice(UNUSUAL)
    lines = ["{" + ", ".join(f'"{key}": {value}' for key, value in row.items()) + "}" for row in rows]
    if rng.random() < 0.3:
        lines.insert(rng.randrange(13), rng.choice(ODD_LINES))
    end = rng.choice(["\n"] * 5 + ["\r\n", "\r\n", "\r"])
    return (end.join(lines) + rng.choice(["", end, end, end * 2])).encode()


def test_both_parsers_give_the_same_rows_and_errors(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "a.jsonl"
    monkeypatch.setattr(records, "PROBE_CHARACTERS", 1)
    for _ in range(300):
        path.write_bytes(random_file(rng))
        monkeypatch.setattr(decoding, "BLOCK_SIZE", rng.choice([60, 150, 1000]))
        quick = outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(records, "parse_regular_block", lambda *_: None)
            patch.setattr(copies, "KEPT_BYTES", 0)
            assert outcome(path) == quick, path.read_bytes()


@pytest.mark.parametrize("room", [1 << 30, 5000, 0])
def test_a_regular_file_never_reaches_the_slow_parser(tmp_path, monkeypatch, room):
    rows = [{"id": n, "text": f"café {n}", "day": "2024-01-02", "tags": ["a"] * (n % 3)} for n in range(3000)]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    parse, slow = records._parse_lines, []
    monkeypatch.setattr(
        records, "_parse_lines", lambda block, *rest: slow.append(block) or parse(block, *rest)
    )
    monkeypatch.setattr(decoding, "BLOCK_SIZE", 20_000)
    monkeypatch.setattr(copies, "KEPT_BYTES", room)
    assert pa.Table.from_batches(tp.read_frames(tmp_path / "a.jsonl.gz")).to_pylist() == rows
    assert len("".join(slow)) < 2 * records.PROBE_CHARACTERS
