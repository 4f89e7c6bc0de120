"""How a pass reaches the stages of a graph.

A stage of textprep's gives its frames as a function of a `Pass`, and keeps no state between them. So a graph
can be counted, sampled or shared with another graph while a pass over it is under way.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from typing import Any, TypeGuard

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import Filter, Mapper

from textprep.batching.dropping import DropCheck
from textprep.batching.passes import Pass
from textprep.batching.windows import restamped
from textprep.errors import TextprepError
from textprep.pipes.checks import nearest
from textprep.pipes.progress import Progress
from textprep.pipes.ranks import all_ranks


class Stage(IterDataPipe):
    """A stage that tells `batch_frames` what it is like through these attributes."""

    is_costly = False  # Whether only one process of a rank should run it, and the first windows be small.
    uses_epoch = False  # Whether its frames depend on the epoch even without shuffling.
    rows_vary = False  # Whether its number of rows may differ between epochs.
    needs_ranks = False  # Whether the ranks talk to each other while they read it.
    settings = ""  # Whatever decides its frames. A cursor is refused if this has changed.

    epoch = 0  # Of its own passes, where no `batch_frames` follows.
    progress: Progress | None = None  # Of its latest own pass, if there was one from the present start.
    # How many more passes may be left early without using up a start that the user set. None for any other.
    spare_passes: int | None = None
    _planned: Pass | None = None
    _is_child_datapipe = False  # torch looks this up for each frame, which is slow where it is absent.

    def frames(self, at: Pass) -> Iterator[Any]:
        """Yield the frames of a pass.

        Args:
            at: The pass.
        """
        raise NotImplementedError

    @property
    def reorders(self) -> bool:
        """Whether the order of its rows depends on the epoch even without shuffling."""
        return any(stage.reorders for stage in nearest(list(vars(self).values()), Stage))

    def __iter__(self) -> Iterator[Any]:
        planned, self._planned = self._planned, None
        return self._own_pass() if planned is None else self.frames(planned)

    def __len__(self) -> int:
        raise TypeError(
            f"The graph has no length, since its {type(self).__name__} has none. Only batch_frames counts "
            "batches, so add that stage."
        )

    def __bool__(self) -> bool:
        return True  # Else `if graph:` would ask for the length.

    def hold_start(self) -> None:
        """Note that the user has set where the next pass begins."""
        self.progress, self.spare_passes = None, 1

    def _own_pass(self) -> Iterator[Any]:
        """Yield a pass that no later stage has asked for."""
        if self._is_start_used():
            self.epoch, self.spare_passes = self.epoch + 1, None
        self._forget_pass()
        self.progress = Progress()
        yield from self.progress.follow(self.frames(Pass(self.epoch, ranks=all_ranks("a pass"))))

    def _is_start_used(self, length: int | None = None) -> bool:
        """Tell whether the latest pass has used up its start, given that pass's length if it is known.

        A start that the user set outlasts any look at one batch, but only one longer pass that is left early.
        Else a resumed loop that takes a fixed number of steps from each epoch would never move on.
        """
        if not (self.progress and self.progress.has_begun):
            return False
        if self.spare_passes is None or self.progress.is_complete:
            return True
        has_all = length is not None and self.progress.taken >= length
        return has_all or (self.progress.taken > 1 and not self.spare_passes)

    def _forget_pass(self) -> None:
        if self.spare_passes and self.progress and self.progress.taken > 1:
            self.spare_passes -= 1
        self.progress = None


def frames_of(pipe: IterDataPipe, at: Pass | None = None) -> Iterator[Any]:
    """Return the frames of any stage for a pass, or without one for the stage's own next pass.

    torch's `.map` and `.filter` are run here, since their own iterators cannot jump or keep a stamp.
    """
    if isinstance(pipe, Stage) and at:
        return pipe.frames(at)
    if _is_plain(pipe, Mapper):
        return _mapped(pipe, at)
    whole, first = (replace(at, first=0), at.first) if at else (None, 0)
    if _is_plain(pipe, Filter):
        frames = frames_of(pipe.datapipe, whole)
        return islice(filter(partial(_keeps, pipe.filter_fn), frames), first, None)
    for stage in nearest(pipe, Stage):  # Any other stage will call `iter` on them.
        stage._planned = whole
    return islice(pipe, first, None)


def order_varies(pipe: IterDataPipe, at: Pass) -> bool:
    """Tell whether a stage's rows come in another order in each epoch."""
    return at.seed is not None or any(stage.reorders for stage in nearest(pipe, Stage))


def is_repeatable(stage: object) -> bool:
    """Tell whether `frames_of` can run this stage without using it up or ending another pass over it."""
    return isinstance(stage, Stage) or _is_plain(stage, Mapper) or _is_plain(stage, Filter)


def _is_plain(pipe: Any, kind: type) -> TypeGuard[Any]:
    return type(pipe) is kind and vars(pipe)["input_col"] is None


def _mapped(last: Mapper, at: Pass | None) -> Iterator[Any]:
    """Run the maps up to this one as one step, since one may number the rows and the next drop some."""
    source = last
    functions: list[Callable[[Any], Any]] = []
    while _is_plain(source, Mapper):
        functions.insert(0, source.fn)
        source = source.datapipe
    step = partial(_composed, functions)
    pairs = ((frame, restamped(step(frame), frame)) for frame in frames_of(source, at))
    if at and order_varies(source, at):
        return DropCheck(step).results(pairs)
    return (result for _, result in pairs)


def _keeps(condition: Callable[[Any], Any], frame: Any) -> bool:
    if not isinstance(answer := condition(frame), bool):
        raise TextprepError(
            f"A .filter keeps or drops whole frames, and needs True or False, not {type(answer).__name__}. "
            "To drop rows, return frame.filter(mask) from a .map."
        )
    return answer


def _composed(functions: list[Callable[[Any], Any]], frame: Any) -> Any:
    return reduce(lambda value, function: function(value), functions, frame)
