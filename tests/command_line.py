"""The command line in this process, which saves importing torch for each command."""

import runpy
import sys
from unittest import mock


def run_command(*arguments):
    """Run `python -m textprep ARGUMENTS`, and return its exit code."""
    with mock.patch.object(sys, "argv", ["textprep", *map(str, arguments)]):
        try:
            runpy.run_module("textprep", run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0
    return 0
