import numpy as np
import pyarrow as pa

from examples import team_pipeline
from textprep.testing import check_step


def test_the_examples_steps_take_any_text():
    check_step(team_pipeline.clean, {"text": ["<p>warm &amp; witty</p>", "dull"]})
    dropped = team_pipeline.drop_words(pa.record_batch({"text": [None, ""]}), np.random.default_rng(0))
    assert dropped["text"].to_pylist() == [None, ""]


def test_the_example_resumes_and_learns(tmp_path, capsys):
    team_pipeline.main(tmp_path)
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("Step 50:")
    assert int(second.split()[1].rstrip(":")) > 50
    assert float(second.split()[-1].rstrip("%")) > 95
