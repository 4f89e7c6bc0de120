import shlex

import pytest

from tests.command_line import run_command
from tests.released.interface import describe_flags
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
    listed = describe_flags(help_of(capsys, monkeypatch, name, "--help-all"))
    missing = {setting for setting in schema.model_fields if flag(setting) not in listed}
    assert missing - {"teacher"} == set(schema.unlisted)


def test_a_flag_that_is_not_listed_is_still_accepted(capsys, monkeypatch):
    assert "--label-column" not in help_of(capsys, monkeypatch, "predict", "--help-all")
    assert main_parser().parse_args(["predict", "run", "a.csv", "--label-column", "x"]).label_column == "x"
