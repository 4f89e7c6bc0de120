from examples import team_pipeline


def test_the_example_resumes_and_learns(tmp_path, capsys):
    team_pipeline.main(tmp_path)
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("Step 50:")
    assert int(second.split()[1].rstrip(":")) > 50
    assert float(second.split()[-1].rstrip("%")) > 95
