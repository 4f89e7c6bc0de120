import os
import platform
import subprocess
import sys

import pytest

# It prints whether 200 MB of freed blocks still belong to the process, and oneDNN's cache size.
PROGRAM = """
import os, psutil
from textprep.model.heap import tune_allocator

tune_allocator()
start = psutil.Process().memory_info().rss
blocks = [b"x" * 2**22 for _ in range(50)]
del blocks
print(psutil.Process().memory_info().rss > start + 2**27, os.environ["LRU_CACHE_CAPACITY"])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
@pytest.mark.parametrize(
    ("tuning", "printed"),
    [({}, "True 32"), ({"MALLOC_TRIM_THRESHOLD_": "4096", "LRU_CACHE_CAPACITY": "7"}, "False 7")],
)
def test_freed_memory_is_kept_but_never_against_the_users_tuning(tuning, printed):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment | tuning, text=True)
    assert output.strip() == printed
