"""Take the first steps of a run, for tests of what it reads and holds out."""

from typing import NamedTuple

import torch

from textprep.base.ownership import FORMAT_VERSION
from textprep.config.settings import TrainSettings
from textprep.data.labelled import read_labelled
from textprep.model.devices import Hardware
from textprep.runs.folder import RunFolder
from textprep.runs.recipe import Recipe
from textprep.runs.resolve import resolve, with_earlier_reading
from textprep.runs.run import Run
from textprep.runs.split import Split, hold_out
from textprep.training.ranks import Ranks


class Prepared(NamedTuple):
    recipe: Recipe
    split: Split


def read_and_split(train, version=FORMAT_VERSION, **settings):
    given = TrainSettings(train=train, out="unused", **settings)
    run = Run(RunFolder(given.out), Hardware(torch.device("cpu"), "fp32"), Ranks(), None, version)
    given = with_earlier_reading(given, run)
    rows = read_labelled(given, run.rules, None)
    recipe = resolve(given, rows, run)
    return Prepared(recipe, hold_out(rows, recipe, run))


def dev_rows(prepared):
    """Number the held-out rows of a table from 0."""
    frames = prepared.split.dev.frames() if prepared.split.dev else []
    return sorted(line - 1 for frame in frames for line in frame["__line__"].to_pylist())
