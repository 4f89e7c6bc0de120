import os
import platform
import subprocess
import sys

import pytest

from textprep.model.heap import limit_kernel_caches

# It prints whether 200 MB of freed blocks still belong to the process: inside, then afterwards.
PROGRAM = """
import psutil
from textprep.model.heap import reusing_freed_memory

def keeps_freed_blocks():
    blocks = [b"x" * 2**22 for _ in range(50)]
    del blocks
    return psutil.Process().memory_info().rss > start + 2**27

start = psutil.Process().memory_info().rss
with reusing_freed_memory():
    with reusing_freed_memory():
        pass
    print(keeps_freed_blocks())
print(keeps_freed_blocks())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
@pytest.mark.parametrize(("tuning", "kept"), [({}, "True"), ({"MALLOC_TRIM_THRESHOLD_": "4096"}, "False")])
def test_freed_memory_is_kept_only_inside_and_never_against_the_users_tuning(tuning, kept):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment | tuning, text=True)
    assert output.split() == [kept, "False"]


def test_the_users_cache_size_stands(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LRU_CACHE_CAPACITY": "7"})
    limit_kernel_caches()
    assert os.environ == {"LRU_CACHE_CAPACITY": "7", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32"}
