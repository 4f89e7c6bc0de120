"""Which files a model reads, and what happens when they change or the job is stopped."""

import os
import signal
from pathlib import Path

import pyarrow.csv
import pytest

import textprep as tp
from tests import noisy
from tests.command_line import run_command
from textprep.inference.predictor import Predictor

ROWS = 20_000  # These make two parts.
JOURNAL = Path(".out.csv.textprep-resume")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("given") / "run"
    tp.train(noisy.rows(300, seed=0, vague=0), out=run, method="ngrams")
    return run


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def job(run, monkeypatch):
    """Return a function that runs the job, and calls one of `before_parts` before each of its first parts."""
    write_rows("tiger")
    results = Predictor._results

    def start(*flags, data="in.csv", before_parts=()):
        actions = iter(before_parts)

        def acting(*arguments):
            next(actions, nothing)()
            return results(*arguments)

        monkeypatch.setattr(Predictor, "_results", acting)
        return run_command("predict", run, data, "--out", "out.csv", *flags)

    return start


def write_rows(word, path="in.csv", rows=ROWS):
    Path(path).write_text("text\n" + f"the old {word}\n" * rows, encoding="utf-8")


def nothing():
    pass


def stop():
    raise KeyboardInterrupt


def empty():
    Path("in.csv").write_bytes(b"")


def replace():
    write_rows("apple", "other.csv")
    Path("other.csv").replace("in.csv")


def rewrite_with_the_same_size_and_time():
    before = Path("in.csv").stat()
    write_rows("apple")
    os.utime("in.csv", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [empty, rewrite_with_the_same_size_and_time])
@pytest.mark.parametrize("parts_before", [0, 1])
def test_an_input_that_changes_gives_an_error_and_no_output(change, parts_before, job, capsys):
    assert job(before_parts=[*[nothing] * parts_before, change]) == 2
    assert "in.csv changed while predict was reading it" in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_rows_that_change_during_the_first_part_never_get_the_old_answers(job, capsys):
    assert job("--resume", before_parts=[rewrite_with_the_same_size_and_time, stop]) == 130
    assert job("--resume") == 2
    assert "the input changed" in capsys.readouterr().err
    assert not Path("out.csv").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace a file that is open")
def test_an_input_that_is_replaced_gives_an_error(job):
    assert job(before_parts=[replace]) == 2
    assert not Path("out.csv").exists()


def test_a_job_that_was_refused_at_its_end_goes_on_with_overwrite(job):
    assert job(before_parts=[lambda: Path("out.csv").write_bytes(b"mine")]) == 2
    assert job("--resume", "--overwrite", before_parts=[stop]) == 0


def test_a_folder_of_documents_is_resumed_unless_a_document_changed(job, monkeypatch):
    monkeypatch.setattr("textprep.inference.journal._MIN_ROWS", 1)
    Path("mail/unlabelled").mkdir(parents=True)
    for number in range(3):
        Path(f"mail/unlabelled/{number}.txt").write_bytes(b"the old tiger")
    assert job("--resume", data="mail") == 0
    assert job(data="mail", before_parts=[lambda: Path("out.csv").write_bytes(b"mine")]) == 2
    Path("out.csv").unlink()
    Path("mail/unlabelled/1.txt").write_bytes(b"the old apple")
    assert job("--resume", data="mail") == 2
    Path("mail/unlabelled/1.txt").write_bytes(b"the old tiger")
    assert job("--resume", data="mail", before_parts=[stop]) == 0


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_a_journal_of_zeros_blocks_nothing(flags, job):
    JOURNAL.write_bytes(bytes(4096))
    assert job(*flags, before_parts=[nothing, stop]) == 130
    assert job("--resume", before_parts=[nothing, stop]) == 0
    assert not JOURNAL.exists()


def test_sigterm_says_how_to_go_on(job, capsys):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray leaves a handler of its own behind.

    def terminate():
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    assert job(before_parts=[nothing, terminate]) == 128 + signal.SIGTERM
    assert "run the command with --resume" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == [JOURNAL.name, "in.csv"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_list_of_names_is_read_as_files(run):
    write_rows("tiger", "a.csv", rows=2)
    write_rows("apple", "my b.csv", rows=1)
    assert tp.predict(run, ["a.csv", "my b.csv"])["prediction"].to_pylist() == ["animal", "animal", "fruit"]
    assert set(tp.select(run, ["a.csv", "my b.csv"], 2)["file"].to_pylist()) == {"a.csv", "my b.csv"}
    for names in (["a.csv", "my c.csv"], ["c.csv"]):
        with pytest.raises(tp.TextprepError, match="There is no file"):
            tp.predict(run, names)
        assert tp.predict(run, {"text": names})["text"].to_pylist() == names
    for texts in (["I cannot open a.csv"], ["a.csv", "a tiger"]):
        assert tp.predict(run, texts)["text"].to_pylist() == texts
    assert tp.load_model(run).predict(["a.csv"])["text"].to_pylist() == ["a.csv"]


@pytest.mark.parametrize("name", ["Q1. What happened?", "Comments, if any"])
def test_select_gives_the_text_its_name_in_training(name):
    pyarrow.csv.write_csv(
        noisy.rows(300, seed=0).select(["text", "label"]).rename_columns([name, "label"]), "train.csv"
    )
    tp.train("train.csv", out="run", method="ngrams")
    chosen = tp.select("run", noisy.rows(50, seed=1).select(["text"]), 5)
    assert chosen[name].to_pylist() == chosen["text"].to_pylist()
