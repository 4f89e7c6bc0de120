import shlex

import pytest

import textprep as tp
from tests.command_line import run_command
from tests.public import listed_flags
from textprep.cli.commands import COMMANDS
from textprep.cli.flags import main_parser
from textprep.config.loading import flag


def help_of(capsys, monkeypatch, *arguments):
    monkeypatch.setenv("COLUMNS", "80")
    assert run_command(*arguments) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_the_short_help_fits_in_sixty_lines_and_its_example_parses(name, capsys, monkeypatch):
    lines = help_of(capsys, monkeypatch, name, "--help").splitlines()
    assert len(lines) <= 60
    assert any("--help-all" in line for line in lines)
    example = shlex.split(lines[lines.index("example:") + 1])
    assert main_parser().parse_args(example[1:]).command == name


@pytest.mark.parametrize("name", COMMANDS)
def test_the_full_help_lists_the_settings_that_apply_and_no_others(name, capsys, monkeypatch):
    schema = COMMANDS[name].schema
    listed = listed_flags(help_of(capsys, monkeypatch, name, "--help-all"))
    missing = {setting for setting in schema.model_fields if flag(setting) not in listed}
    assert missing - {"teacher"} == set(schema.without)


def test_a_setting_that_does_not_apply_is_refused(capsys):
    assert run_command("predict", "run", "a.csv", "--label-column", "x") == 2
    assert "predict does not take --label-column" in capsys.readouterr().err
    with pytest.raises(tp.TextprepError, match="label_column does not apply here: no labels are read"):
        tp.predict("run", ["a text"], label_column="x")
