"""Figures are written as soon as they are known, so a process that is killed loses only what it was doing."""

import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import print_table

COLUMNS = {
    "rows_per_second": ("Rows a second", "{:,.0f}"),
    "speed_up": ("Speed-up", "{:.2f}×"),
    "peak_megabytes": ("Peak MB", "{:,.0f}"),
    "first_step_seconds": ("First step, s", "{:.1f}"),
    "idle_share": ("Idle", "{:.0%}"),
}
UNFINISHED = "not finished"


@dataclass(frozen=True)
class Journal:
    """A file of JSON lines, to which a part's processes all append. Later lines update a row."""

    path: Path

    def write(self, name: str | None, **values: Any) -> None:
        """Values of a row, or with no name, of the machine."""
        with self.path.open("a") as file:
            file.write(json.dumps({"name": name, **values}) + "\n")

    @contextmanager
    def row(self, name: str) -> Iterator[None]:
        """An error fails this row and no other."""
        self.write(name, error=UNFINISHED)
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.write(name, error=f"{type(error).__name__}: {error}"[:300])
        else:
            self.write(name, error=None)

    def read(self) -> dict[str, Any]:
        rows: dict[str | None, dict[str, Any]] = {}
        for values in map(json.loads, self.path.read_text().splitlines() if self.path.exists() else []):
            rows.setdefault(values.pop("name"), {}).update(values)
        return {"machine": rows.pop(None, {}), "rows": rows}


def report(device: str, wanted: Sequence[str], parts: dict[str, dict[str, Any]]) -> dict[str, Any]:
    rows = {name: row for part in parts.values() for name, row in part["rows"].items()}
    for row in rows.values():
        peer = rows.get(row.get("peer"), {})
        if "rows_per_second" in row and "rows_per_second" in peer:
            row["speed_up"] = row["rows_per_second"] / peer["rows_per_second"]
    summaries = {
        name: {"ok": _is_ok(part), **{key: value for key, value in part.items() if key != "machine"}}
        for name, part in parts.items()
    }
    return {
        "ok": all(name in parts and summaries[name]["ok"] for name in wanted),
        "device": device,
        "machine": {key: value for part in parts.values() for key, value in part["machine"].items()},
        "parts": summaries,
    }


def _is_ok(part: dict[str, Any]) -> bool:
    return bool(part["rows"]) and not part["error"] and not any(r["error"] for r in part["rows"].values())


def show(report: dict[str, Any]) -> None:
    def line(name: str, row: dict[str, Any]) -> list[str]:
        figures = [form.format(row[key]) if key in row else "" for key, (_, form) in COLUMNS.items()]
        result = f"FAILED: {row['error']}" if row["error"] else row.get("note", "")
        return [name, *figures, " ".join(result.replace("|", "/").split())[:160]]

    table = []
    for name, part in report["parts"].items():
        good = sum(not row["error"] for row in part["rows"].values())
        note = f"{'ok' if part['ok'] else 'FAILED'}: {good} of {len(part['rows'])} in {part['seconds']:.0f} s"
        table.append(line(f"**{name}**", {"error": part["error"], "note": note}))
        table += [line(*item) for item in part["rows"].items() if name != "tests" or item[1]["error"]]
    print("\n" + ", ".join(f"{key} {value}" for key, value in report["machine"].items()) + "\n")
    print_table(["Part", *(title for title, _ in COLUMNS.values()), "Result"], table)
