"""The argument parser, made from the commands and their settings. The settings validate the values."""

import argparse
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

import textprep
from textprep.cli.commands import COMMANDS, Command
from textprep.config.loading import flag
from textprep.config.topics import DATA_SETTINGS, Settings

_PLACEHOLDERS = {"out": "FOLDER", "model": "MODEL", **dict.fromkeys(DATA_SETTINGS, "FILE")}
_POSITIONAL = "teacher"


def main_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="textprep",
        description="Train a text classifier on a labelled file, check it, and use it.",
        epilog="textprep COMMAND --help shows a command's common flags, and an example.",
    )
    parser.add_argument("--version", action="version", version=textprep.__version__)
    parsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        one = parsers.add_parser(name, help=command.summary, **_page(name, command))
        _add_arguments(one, name, command)
        for setting in dict.fromkeys([*command.common, *command.schema.names()]):
            _add_setting(one, command.schema, setting, is_shown=setting in command.common)
    return parser


def full_help(name: str) -> str:
    """Return the text of `--help-all`, which has a section for each topic."""
    command = COMMANDS[name]
    schema = command.schema
    parser = argparse.ArgumentParser(**_page(name, command))
    _add_arguments(parser, name, command)
    for topic in schema.topics():
        section = parser.add_argument_group(topic.__doc__)
        for setting in topic.model_fields:
            if setting not in schema.without:
                _add_setting(section, schema, setting, is_shown=True)
    return parser.format_help()


def value_shape(name: str, field: FieldInfo) -> dict[str, Any]:
    """Return the keywords that tell argparse how many values a setting takes, and what to call them."""
    kinds = (field.annotation, *get_args(field.annotation))
    if name == _POSITIONAL:  # Optional, since --config or --resume may supply it.
        return {"nargs": "?", "metavar": name.upper()}
    if bool in kinds:
        return {"action": argparse.BooleanOptionalAction}
    if _PLACEHOLDERS.get(name) == "FILE":
        return {"nargs": "+", "metavar": "FILE"}
    if choices := [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]:
        return {"metavar": "|".join(choices)}
    return {"metavar": _PLACEHOLDERS.get(name, "N" if int in kinds else "X" if float in kinds else "VALUE")}


def _page(name: str, command: Command) -> dict[str, Any]:
    return {
        "prog": f"textprep {name}",
        "usage": f"textprep {name} {command.usage} [options]",
        "description": f"{command.summary}\n\nexample:\n  textprep {name} {command.example}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
        "add_help": False,
    }


def _add_arguments(parser: argparse.ArgumentParser, name: str, command: Command) -> None:
    parser.add_argument("-h", "--help", action="help", help="Show the common flags.")
    parser.add_argument(
        "--help-all", action=_HelpAll, const=name, nargs=0, default=argparse.SUPPRESS, help="Show every flag."
    )
    for argument, options in command.arguments.items():
        parser.add_argument(argument, **options)


def _add_setting(parser: Any, schema: type[Settings], name: str, *, is_shown: bool) -> None:
    """Add the flag for one setting to the parser.

    A flag that is not given stays absent from the result, so that a config file's value holds.
    """
    parser.add_argument(
        name if name == _POSITIONAL else flag(name),
        default=argparse.SUPPRESS,
        help=schema.help_for(name).replace("%", "%%") if is_shown else argparse.SUPPRESS,
        **value_shape(name, schema.model_fields[name]),
    )


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(full_help(self.const), end="")
        parser.exit()
