"""Whether a graph's ids are those that the saved model will make of the same texts."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, permutations

import pyarrow as pa
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import Mapper

from textprep.batching.windows import Cursor
from textprep.data.preprocessor import Preprocessor, unpadded_ids
from textprep.errors import TextprepError
from textprep.frames.columns.choosing import find_columns
from textprep.pipes import CacheFrames, FrameSource
from textprep.pipes.position import batcher_of
from textprep.steps.columns import as_strings, is_string

_SAMPLE_ROWS = 16384


def ids_differ(graph: IterDataPipe, preprocessor: Preprocessor, *, pairs: bool) -> bool | None:
    """Tell whether the graph's ids differ from those that the preprocessor gives its texts.

    Only the first rows are compared. The answer is None where the graph shows no texts.
    """
    for texts, encoded in islice(_texts_and_ids(graph), 1):
        try:
            found = find_columns(texts, want_label="no", want_pair=pairs)
            ids = unpadded_ids(encoded).to_arrow()
        except (TextprepError, KeyError):  # The run will say what is wrong with the ids.
            return None
        # The graph may have taken other columns than those that look most like texts.
        strings = [field.name for field in texts.schema if is_string(field.type)][:6]
        likeliest = [found.text, found.pair] if pairs else [found.text]
        for names in [likeliest, *permutations(strings, len(likeliest))]:
            with suppress(TextprepError):
                ours = preprocessor([as_strings(texts[name], "fit") for name in names])
                if ours.equals(ids.cast(ours.type)):
                    return False
        return True if is_string(texts[found.text].type) else None
    return None


def _texts_and_ids(graph: IterDataPipe) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Yield the same rows before and after the graph's maps, since a map may overwrite the texts.

    Then yield rows from each of the batcher's steps, as both the texts and the ids.
    """
    batcher, maps = batcher_of(graph), []
    stage = batcher.source
    while isinstance(stage, Mapper | CacheFrames):
        maps += [stage] if isinstance(stage, Mapper) else []
        stage = stage.datapipe if isinstance(stage, Mapper) else stage.source
    for before in islice(stage, 1) if isinstance(stage, FrameSource) else ():
        after = before
        for mapper in reversed(maps):
            after = mapper.fn(after)
        if isinstance(after, pa.RecordBatch) and len(after) == len(before) > 0 and _same_order(before, after):
            yield before, after
    for step in batcher.steps(Cursor()):
        yield (step.window.slice(0, _SAMPLE_ROWS),) * 2


def _same_order(before: pa.RecordBatch, after: pa.RecordBatch) -> bool:
    """Tell whether the rows seem to be in the same order after a map.

    A map that sorts its frame leaves no column as it was.
    """
    shared = set(before.schema.names) & set(after.schema.names)
    return len(shared) < 2 or any(before[name].equals(after[name]) for name in shared)
