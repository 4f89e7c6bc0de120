"""The names that Hugging Face's `datasets` gives to a column of class numbers, in the schema's metadata."""

import json

import pyarrow as pa

DATASETS_KEY = b"huggingface"


def class_names_in(schema: pa.Schema, column: str) -> tuple[str, ...]:
    """Return a name for each number from 0, or nothing. The column may hold lists of numbers."""
    try:
        feature = json.loads((schema.metadata or {})[DATASETS_KEY])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return tuple(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else ()
    except (LookupError, ValueError, TypeError, AttributeError):
        return ()
