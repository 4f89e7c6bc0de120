"""Take the first steps of a run, for tests of what it reads and holds out."""

from typing import NamedTuple

import torch

from textprep.config.settings import TrainSettings
from textprep.data.labelled import read_labelled
from textprep.data.recipe import Recipe
from textprep.data.versions import CURRENT_RULES
from textprep.methods.resolve import resolve
from textprep.model.devices import Hardware
from textprep.runs.folder import RunFolder
from textprep.runs.run import Run
from textprep.splits.split import Split, hold_out
from textprep.training.ranks import Ranks


class Prepared(NamedTuple):
    recipe: Recipe
    split: Split


def read_and_split(train, rules=CURRENT_RULES, **settings):
    given = TrainSettings(train=train, out="unused", **settings)
    run = Run(RunFolder(given.out), Hardware(torch.device("cpu"), "fp32"), Ranks(), None, rules)
    rows = read_labelled(given, rules)
    recipe = resolve(given, rows, run)
    return Prepared(recipe, hold_out(rows, recipe))


def dev_rows(prepared):
    """Number the held-out rows of a table from 0."""
    frames = prepared.split.dev.frames() if prepared.split.dev else []
    return sorted(line - 1 for frame in frames for line in frame["__line__"].to_pylist())
