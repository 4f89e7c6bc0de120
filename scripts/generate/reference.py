"""The reference pages for the commands and for the settings."""

import re

from scripts.generate.keywords import SCHEMAS
from textprep.cli.commands import COMMANDS
from textprep.cli.flags import value_shape
from textprep.config.loading import flag
from textprep.config.topics import Settings

NOTE = "<!-- python -m scripts.generate makes this page. Do not edit it. -->"

_COMMANDS_OPENING = """# Commands

`textprep COMMAND --help` shows a command's common flags, and `--help-all` shows all of them. Each command is
also [a Python function](functions.md) of the same name. This page lists each command's own arguments, and
[Settings](settings.md) lists all the other flags.

A mistake in your input ends a command with a message and the exit status 2. Progress and warnings go to
standard error, and results to standard output."""

_SETTINGS_OPENING = """# Settings

You can give a setting in three ways:

- as a flag, such as `--learning-rate 2e-5`
- as a keyword in Python, such as `learning_rate=2e-5`
- for `train`, `search` and `distill`, as a line of the YAML or JSON file that `--config` names, such as
  `learning_rate: 2e-5`

Flags and keywords override the file, and `none` as a flag's value unsets a number that the file gives. A
switch such as `--header` has an opposite, `--no-header`, and takes `True` or `False` in Python. Paths are
relative to the working folder."""

_FUNCTIONS = {"fit": SCHEMAS["Fit"], "load_model": SCHEMAS["Load"]}  # These have no command.


def commands_page() -> str:
    parts = [NOTE, _COMMANDS_OPENING]
    parts.append(table(["Command", "Purpose"], [[f"[`{n}`](#{n})", c.summary] for n, c in COMMANDS.items()]))
    for name, command in COMMANDS.items():
        rows = []
        for argument, options in command.arguments.items():
            words = [argument if argument.startswith("-") else None, options.get("metavar")]
            spelling = " ".join(filter(None, words)).replace("|", " or ")  # A bar would end the cell.
            rows.append([f"`{spelling}`", as_markdown(options["help"])])
        parts += [
            f"## `{name}`",
            command.summary,
            f"```text\ntextprep {name} {command.usage} [options]\n```",
            f"For example:\n\n```bash\ntextprep {name} {command.example}\n```",
            table(["Argument", "Meaning"], rows),
        ]
        if command.schema.topics():
            parts.append(f"The command's settings are under {topic_links(command.schema)}.")
    return "\n\n".join(parts) + "\n"


def settings_page() -> str:
    schemas = {name: command.schema for name, command in COMMANDS.items()} | _FUNCTIONS
    ordered = [schemas["train"], *schemas.values()]
    parts = [NOTE, _SETTINGS_OPENING]
    for topic in dict.fromkeys(topic for schema in ordered for topic in schema.topics()):
        users = {name: schema for name, schema in schemas.items() if topic in schema.topics()}
        rows = []
        for setting in topic.model_fields:
            row = _setting_row(topic, setting)
            for name, schema in users.items():
                if schema.help_for(setting) != topic.help_for(setting):
                    row[1] += f" **In `{name}`:** {as_markdown(schema.help_for(setting))}"
            if unused := [name for name, schema in users.items() if setting in schema.without]:
                row[1] += f" It does not apply to {_listed([f'`{name}`' for name in unused])}."
            rows.append(row)
        parts += [
            f"## {topic.__doc__}",
            f"These settings are for {_listed([f'`{name}`' for name in users])}.",
            table(["Setting", "Meaning"], rows),
        ]
    return "\n\n".join(parts) + "\n"


def topic_links(schema: type[Settings]) -> str:
    headings = [str(topic.__doc__) for topic in schema.topics()]
    return _listed([f"[{one.partition(' (')[0]}](settings.md#{anchor(one)})" for one in headings])


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def as_markdown(description: str) -> str:
    """Put flags, tags and names with underscores in code font."""
    return re.sub(r"(?<![\w`])(--[\w-]+|</?\w+>|\w+_\w+)", r"`\1`", description)


def _setting_row(schema: type[Settings], name: str) -> list[str]:
    shape = value_shape(name, schema.model_fields[name])
    value = shape.get("metavar", "")
    meaning = as_markdown(schema.help_for(name))
    if "|" in value:
        choices = _listed([f"`{choice}`" for choice in value.split("|")])
        return [f"`{flag(name)} CHOICE`", f"{meaning} The choices are {choices}."]
    spelling = value if shape.get("nargs") == "?" else f"{flag(name)} {value}".strip()
    return [f"`{spelling}`", meaning]


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
