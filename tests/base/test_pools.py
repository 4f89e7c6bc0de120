"""A service's thread may go on after its main thread has ended. Python's own pools refuse work by then."""

import subprocess
import sys

import pyarrow.parquet as pq

SERVICE = """
import sys, threading
import pyarrow as pa
from textprep.frames.writing import write_frames
from textprep.base.pools import ThreadPool

def serve():
    threading.main_thread().join()
    with ThreadPool(2) as pool:
        print(list(pool.map(abs, [-1, -2, -3])))
    write_frames([pa.record_batch({"number": [number]}) for number in range(3)], sys.argv[1])

threading.Thread(target=serve).start()
"""


def test_work_goes_on_after_the_main_thread_has_ended(tmp_path):
    out = tmp_path / "rows.parquet"
    done = subprocess.run([sys.executable, "-c", SERVICE, out], capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 2, 3]", done.stderr
    assert pq.read_table(out)["number"].to_pylist() == [0, 1, 2], done.stderr
