"""Parses a YAML or JSON settings file, within limits on what it may expand to."""

import json
import os
from typing import Any

from textprep.base.storage import StrPath
from textprep.config.settings import TrainSettings
from textprep.errors import TextprepError

MAX_BYTES = 4 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 50


def parse_file(path: StrPath) -> Any:
    path = os.path.expanduser(path)  # noqa: PTH111 (pathlib's raises on an unknown user)
    try:
        with open(path, "rb") as stream:  # noqa: PTH123
            content = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise TextprepError(f"Cannot read {path:.200}: {getattr(error, 'strerror', error)}.") from error
    format = "JSON" if path.lower().endswith(".json") else "YAML"
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        return json.loads(content) if format == "JSON" else _parse_yaml(content)
    except RecursionError:
        raise TextprepError(f"{path} nests too deeply to hold settings.") from None
    except ValueError as error:
        raise TextprepError(f"{path} is not valid {format} for settings: {error!s:.400}") from error


def _parse_yaml(content: bytes) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)  # No setting is a date.
    texts = [
        name for name, field in TrainSettings.model_fields.items() if field.annotation in (str, str | None)
    ]
    try:
        _check_expanded_size(content)
        loader = Loader(content)
        root = loader.get_single_node()
        for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
            # YAML would make 750 of `title: 12:30`, and 1.1 of `out: 1.10`.
            is_text = isinstance(key.value, str) and key.value.replace("-", "_") in texts
            if is_text and value.tag.endswith((":int", ":float", ":bool")):
                value.tag = loader.DEFAULT_SCALAR_TAG
        return (root and loader.construct_document(root)) or {}
    except (yaml.YAMLError, LookupError) as error:  # The second is from a wrong tag, as in `!!bool maybe`.
        raise ValueError(error) from error


def _check_expanded_size(content: bytes) -> None:
    """Refuse YAML that nests too deeply, or that has too many values once its aliases are expanded.

    It counts before anything is built, since a few lines of aliases can stand for billions of values.
    """
    import yaml

    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []  # Each collection's anchor, and the total where it began.
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # Until it ends, an alias to it would repeat without end.
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        if total > MAX_VALUES:
            raise ValueError(f"with its aliases expanded, it passes the limit of {MAX_VALUES:,} values")
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
