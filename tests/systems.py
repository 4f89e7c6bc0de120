"""Marks for the tests that need something which Windows lacks."""

import os

import pytest

IS_WINDOWS = os.name == "nt"

needs_fork = pytest.mark.skipif(IS_WINDOWS, reason="Windows cannot fork")
needs_resource_limits = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no limit on the size of a file")
FORK = pytest.param("fork", marks=needs_fork)


def limit_file_size(size):
    """Make larger writes fail, as on a full disk. None lifts the limit."""
    import resource

    highest = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (highest if size is None else size, highest))
