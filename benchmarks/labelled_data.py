"""Public data sets as tables of `text` and `label`, and seeded draws from them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from textprep.sst2 import load_sst2


def read(data: Path, name: str, split: str) -> pa.Table:
    """`data` holds SST-2, banking77, clinc150 and goemotions. SST-2's dev rows stand in for its test rows."""
    if name == "SST-2":
        splits = load_sst2(data / name)
        table = splits.train if split == "train" else splits.dev
        return pa.table({"text": table["text"], "label": table["label"].cast(pa.string())})
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(data / name / f"{split}.csv", parse_options=options)
    return table.rename_columns(["text", "label"][: table.num_columns])


def draw(table: pa.Table, seed: int, *, rows: int | None = None, per_class: int | None = None) -> pa.Table:
    order = np.random.default_rng(seed).permutation(len(table))
    if per_class:
        labels = np.array(table["label"].to_pylist())[order]
        order = np.concatenate([order[labels == label][:per_class] for label in np.unique(labels)])
    return table.take(np.sort(order[:rows]))


def with_wrong_labels(table: pa.Table, share: float, seed: int) -> tuple[pa.Table, np.ndarray]:
    """Give a share of the rows another label at random. Return the table and the numbers of those rows."""
    generator = np.random.default_rng(seed)
    names, labels = np.unique(table["label"].to_pylist(), return_inverse=True)
    changed = generator.choice(len(table), round(share * len(table)), replace=False)
    labels[changed] = (labels[changed] + generator.integers(1, len(names), len(changed))) % len(names)
    return pa.table({"text": table["text"], "label": names[labels].tolist()}), changed
