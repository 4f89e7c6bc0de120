import itertools

import pytest

from examples import bag_of_words


def write_split(path, subjects):
    # Single words cannot tell these apart: only the pair "not good" can.
    verdicts = {"good": 1, "bad": 0, "not good": 0, "not bad": 1}
    rows = [
        f"{subject} is {words}\t{verdicts[words]}" for subject, words in itertools.product(subjects, verdicts)
    ]
    path.write_text("\n".join(["sentence\tlabel", *rows]) + "\n")


def test_it_learns_word_pairs(tmp_path, capsys):
    write_split(tmp_path / "train.tsv", ["it", "the plot", "this film"])
    write_split(tmp_path / "dev.tsv", ["the score"])
    bag_of_words.main(["--data-dir", str(tmp_path), "--num-epochs", "30"])
    assert "Dev accuracy on SST-2: 100.0%" in capsys.readouterr().out


def test_a_missing_folder_exits_with_a_message(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        bag_of_words.main(["--data-dir", str(tmp_path / "none")])
    assert "no such file or folder" in capsys.readouterr().err
