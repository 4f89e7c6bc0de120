"""What the tests of the search share."""

import json
from collections import defaultdict

import textprep as tp

QUICK = {"max_steps": 2, "device": "cpu", "quiet": True, "space": {"warmup": {"low": 0, "high": 1}}}


def search(model, rows, out, **settings):
    return tp.search(rows, out=out, model=model, **QUICK | settings)


def trials_of(folder):
    return json.loads((folder / "trials.json").read_text(encoding="utf-8"))["trials"]


def statuses(events):
    heard = defaultdict(list)
    for event in events:
        if event.kind not in ("progress", "evaluation"):
            heard[event.trial.number].append(event.kind)
    return dict(heard)


def started(events):
    return [event.trial.number for event in events if event.kind == "running"]
