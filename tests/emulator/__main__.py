"""Run Python on two emulated GPUs, as in `python -m tests.emulator T4 -m pytest tests/gpu`."""

import argparse
import os
import sys

from tests import emulator

parser = argparse.ArgumentParser(prog="python -m tests.emulator", description=__doc__)
parser.add_argument("card", choices=emulator.CARDS, help="the kind of both GPUs")
parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the arguments for Python")
args = parser.parse_args()
if obstacle := emulator.obstacle():
    parser.error(obstacle)
os.execve(sys.executable, [sys.executable, *args.arguments], emulator.environment(args.card, args.card))
