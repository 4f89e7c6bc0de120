"""Marks for the tests that need something which Windows or Wine lacks."""

import ast
import os
import secrets
import subprocess
import sys
from ctypes.util import find_library

import pytest

RAY_TOKEN = secrets.token_hex()  # Ray keeps the first token that a process reads, so all tests share one.
IS_WINDOWS = os.name == "nt"

needs_fork = pytest.mark.skipif(IS_WINDOWS, reason="Windows cannot fork")
needs_resource_limits = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no limit on the size of a file")
needs_time_zones = pytest.mark.skipif(
    IS_WINDOWS and not find_library("icu"), reason="Wine lacks icu.dll, from which Arrow reads time zones"
)
needs_links = pytest.mark.skipif(IS_WINDOWS, reason="Links need a privilege on Windows, and Wine makes none")
needs_exchange = pytest.mark.skipif(
    sys.platform != "linux", reason="Only Linux swaps two folders in one step"
)
FORK = pytest.param("fork", marks=needs_fork)


def open_files():
    """Count this process's file descriptors, or on Windows its handles."""
    import psutil

    return psutil.Process().num_handles() if IS_WINDOWS else psutil.Process().num_fds()


def shell_words(line):
    """The arguments that a program gets when the line is typed into this system's shell."""
    program = f'"{sys.executable}" -S -c "import sys; print(ascii(sys.argv[1:]))"'
    return ast.literal_eval(subprocess.check_output(f"{program} {line}", shell=True, text=True))


def limit_file_size(size):
    """Make larger writes fail, as on a full disk. None lifts the limit."""
    import resource

    highest = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (highest if size is None else size, highest))
