"""Choose the dev rows: at random, by group or by time. Each way works from a sample of bounded size."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textprep.data.rules import Rules
from textprep.data.splits.history import History
from textprep.data.splits.keys import (
    DUPLICATE_KEYS,
    Matches,
    find_in,
    has_value,
    in_marked_set,
    key_columns,
    linked_sets,
)
from textprep.errors import TextprepError
from textprep.frames.blocks import Blocks
from textprep.tasks import Task
from textprep.tasks.cells import label_key

MAX_DEV_ROWS = 50_000
SAMPLE_ROWS = 4 * MAX_DEV_ROWS

IsDev = Callable[[pa.RecordBatch], np.ndarray]


def wanted_dev_rows(rows: int, fraction: float) -> float:
    return min(fraction * rows, MAX_DEV_ROWS)


@dataclass(frozen=True)
class DevChooser:
    """Chooses the dev rows among `rows`, which have the key columns, and the label's cell as `label`."""

    rows: Blocks
    count: int
    fraction: float
    task: Task
    rules: Rules
    history: History  # Rows that it has learnt from are never chosen.
    is_stratified: bool = True

    def choose(self) -> IsDev:
        names = self.rows.read([0]).schema.names
        if "time" in names:
            return self._newest(unit="draw" if "group" in names else "time")
        return self._whole_groups() if "group" in names else self._at_random()

    def _at_random(self) -> IsDev:
        """Hold out a share of each class, with duplicates on one side. No class is held out whole."""
        sampled_by = "input_key" if self.rules.compares_model_inputs else "draw"
        sample = self._lowest_rows(sampled_by)
        sets = linked_sets(sample, self.rules.duplicate_keys)
        is_learnt = in_marked_set(sets, self.history.has_learnt(sample))
        was_dev = self.history.has_met(sample) & ~is_learnt
        is_barred = is_learnt
        if len(sample) < self.count and self.rules.compares_model_inputs:
            is_tied = self._is_tied_to_other_rows(sample, sets)
            if is_tied.mean() < 0.5:  # Else too few would be left, and a warning will count the overlap.
                is_barred = is_learnt | is_tied

        first_rows = np.unique(sets, return_index=True)[1]
        strata = self._strata(sample["label"])[first_rows]
        sizes = np.bincount(sets)
        may_take = ~is_barred[first_rows]
        # The starting model's dev rows stay dev rows unless they are far too many. New rows give their share.
        wanted = wanted_dev_rows(self.count, self.fraction)
        if was_dev.sum() > 2 * wanted + 1:
            was_dev[:] = False
        old_dev_sizes = np.bincount(sets, was_dev)
        new_sizes = np.bincount(sets, ~(was_dev | is_learnt))
        share = min(wanted, max(MAX_DEV_ROWS - was_dev.sum(), 0)) / max(len(sample), 1)
        order = np.lexsort((_draw_of_each_set(sample, sets), old_dev_sizes == 0, strata))

        chosen: list[int] = []
        owed = 0.0  # Rounding is carried over, so that many small classes still give their share together.
        for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
            owed += share * new_sizes[members].sum() + old_dev_sizes[members].sum()
            may_go = len(members) - 1
            for member in members[may_take[members]].tolist():
                if may_go and sizes[member] <= 2 * owed:
                    chosen.append(member)
                    owed -= sizes[member]
                    may_go -= 1
            owed = min(owed, 1.0)
        if not chosen:  # There are too few rows for the share to reach one.
            _, classes, class_sizes = np.unique(strata, return_inverse=True, return_counts=True)
            spare = np.flatnonzero((class_sizes[classes] > 1) & may_take)
            chosen = spare[_draw_of_each_set(sample, sets)[spare].argsort()[:1]].tolist()
        return has_value(sampled_by, sample[sampled_by].to_numpy()[np.isin(sets, chosen)])

    def _whole_groups(self) -> IsDev:
        """Hold out groups in the order of their draws. None may take the last rows of a class."""
        groups = np.empty(0, np.uint64)
        class_sizes = Counter[str | None]()
        for frame in self.rows.frames():
            groups = np.union1d(groups, frame["draw"].to_numpy())[:SAMPLE_ROWS]
            class_sizes.update(self._classes(frame))
        if len(groups) < 2:
            raise TextprepError("Every row is in the same group. Check --group-column, or leave it out.")
        sizes = self._sizes_and_start_times("draw", groups)[0]
        wanted = max(1, wanted_dev_rows(self.count, self.fraction))
        small = np.flatnonzero(sizes <= 2 * wanted)
        small = small[sizes[small].cumsum() <= SAMPLE_ROWS]
        sample = self._rows_with("draw", groups[small]).sort_by("draw")

        by_group = linked_sets(sample, ["draw"])
        by_text = linked_sets(sample, ["draw", *self.rules.duplicate_keys])
        is_learnt = self.history.has_learnt(sample)
        if is_learnt.any():  # As at random: old dev rows stay, and only new rows give their share.
            is_new = ~self.history.has_met(sample) & ~is_learnt
            wanted = min(wanted, max(1, (~is_learnt).sum() - (1 - self.fraction) * is_new.sum()))
        classes = self._classes(sample)
        is_dev = np.zeros(len(sample), bool)
        held = 0
        # Groups that share a text go together, unless that leaves too few to choose from.
        for sets, is_barred in [
            (by_text, is_learnt | self._is_tied_to_other_rows(sample, by_text)),
            (by_group, is_learnt),
        ]:
            for members in _members_of_sets(sets, ~in_marked_set(sets, is_barred)):
                taken = Counter(classes[row] for row in members)
                keeps_classes = all(class_sizes[name] > count for name, count in taken.items() if name)
                if len(members) <= 2 * (wanted - held) and not is_dev[members[0]] and keeps_classes:
                    class_sizes.subtract(taken)
                    is_dev[members] = True
                    held += len(members)
            if held >= wanted / 2:
                break
        if held:
            return has_value("draw", sample["draw"].to_numpy()[is_dev])
        return self._without_learnt_rows("draw", groups[[np.argmin(sizes)]])

    def _newest(self, *, unit: str) -> IsDev:
        """Hold out the newest rows, or the groups that began last. Equal times stay on one side."""
        times = np.empty(0)
        units = np.empty(0, float if unit == "time" else np.uint64)
        for frame in self.rows.frames():
            times = np.append(times, frame["time"])
            newest = np.argsort(-times, kind="stable")[:SAMPLE_ROWS]
            times = times[newest]
            units = np.append(units, frame[unit])[newest]
        units = np.unique(units)
        sizes, starts = self._sizes_and_start_times(unit, units)
        cuts, cut_of_unit = np.unique(starts, return_inverse=True)
        held = np.bincount(cut_of_unit, sizes)[::-1].cumsum()[::-1]  # The rows from each cut on.
        # A group that began before the sample did may have rivals that the sample lacks.
        possible = np.flatnonzero((held < self.count) & (cuts >= min(times[-1], cuts[-1])))
        if not len(possible):
            what = "Every row has" if unit == "time" else "Every group begins at"
            raise TextprepError(
                f"{what} the same time, so the newest rows cannot be held out as dev rows. Check "
                "--time-column, or leave it out."
            )
        wanted = max(1, wanted_dev_rows(self.count, self.fraction))
        cut = cuts[possible[np.argmin(np.abs(held[possible] - wanted))]]
        return self._without_learnt_rows(unit, units[starts >= cut])

    def _without_learnt_rows(self, column: str, values: np.ndarray) -> IsDev:
        """Hold out the rows with these values, less those that the starting model knows, and their groups."""
        is_chosen = has_value(column, values)
        if not self.history:
            return is_chosen
        rows = self._rows_with(column, values)
        sets = linked_sets(rows, ["draw", *DUPLICATE_KEYS])
        is_barred = has_value(
            "draw", rows["draw"].to_numpy()[in_marked_set(sets, self.history.has_learnt(rows))]
        )
        return lambda frame: is_chosen(frame) & ~is_barred(frame)

    def _lowest_rows(self, column: str) -> pa.RecordBatch:
        """Keep the rows with the lowest keys, which are a fair sample of whole sets of duplicates."""
        sample = None
        for frame in self.rows.frames():
            frame = key_columns(frame, "draw", "label")
            sample = frame if sample is None else pa.concat_batches([sample, frame])
            if len(sample) > SAMPLE_ROWS:
                keys = sample[column].to_numpy()
                sample = sample.filter(keys < np.partition(keys, SAMPLE_ROWS)[SAMPLE_ROWS])
        return sample

    def _rows_with(self, column: str, values: np.ndarray) -> pa.RecordBatch:
        is_wanted = has_value(column, values)
        frames = (
            key_columns(frame, "draw", "label").filter(is_wanted(frame)) for frame in self.rows.frames()
        )
        return pa.concat_batches(list(frames))

    def _is_tied_to_other_rows(self, sample: pa.RecordBatch, sets: np.ndarray) -> np.ndarray:
        """Mark the sets that have a duplicate outside the sample."""
        matches = Matches(sample.select(self.rules.duplicate_keys)).search(self.rows.frames())
        return in_marked_set(sets, matches.sharing(self.rules.duplicate_keys, besides_own=True))

    def _sizes_and_start_times(self, column: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count the rows that have each of a column's sorted `values`, and find their earliest time."""
        sizes = np.zeros(len(values), np.int64)
        starts = np.full(len(values), np.inf)
        for frame in self.rows.frames():
            places, is_found = find_in(values, frame[column].to_numpy())
            np.add.at(sizes, places[is_found], 1)
            if "time" in frame.schema.names:
                np.minimum.at(starts, places[is_found], frame["time"].to_numpy()[is_found])
        return sizes, starts

    def _strata(self, cells: pa.Array) -> np.ndarray:
        if not self.is_stratified or not len(cells):
            return np.zeros(len(cells))
        encoded = cells.fill_null("").dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        return self.task.strata(
            distinct, encoded.indices.to_numpy(), pool_rare=self.rules.pools_rare_label_sets
        )

    def _classes(self, frame: pa.RecordBatch) -> list[str | None]:
        """Name each row's class. Scores and sets of labels have none, since not all must be trained on."""
        if self.task.fewest_labels < 2:
            return [None] * len(frame)
        cells = frame["label"].fill_null("").dictionary_encode()
        names = [label_key(cell) for cell in cells.dictionary.to_pylist()]
        return [names[code] for code in cells.indices.to_pylist()]


def _draw_of_each_set(rows: pa.RecordBatch, sets: np.ndarray) -> np.ndarray:
    """Add up a set's distinct draws. The lowest of them would favour large sets, and the sum does not."""
    draws, first_rows = np.unique(rows["draw"].to_numpy(), return_index=True)
    sums = np.zeros(sets.max(initial=-1) + 1, np.uint64)
    np.add.at(sums, sets[first_rows], draws)
    return sums


def _members_of_sets(sets: np.ndarray, is_wanted: np.ndarray) -> list[list[int]]:
    members = defaultdict(list)
    for row in np.flatnonzero(is_wanted).tolist():
        members[sets[row]].append(row)
    return list(members.values())


def same_rows_as(dev_keys: pa.RecordBatch) -> IsDev:
    """Choose the rows that agree with an earlier split's dev rows in each of the given key columns."""

    def fingerprints(frame: pa.RecordBatch) -> np.ndarray:
        keys = key_columns(frame)
        shared = [keys[name] for name in dev_keys.schema.names if name in keys.schema.names]
        # Stored keys hold a group of 0 and a time of NaN where a run had none. Neither may add to the sum.
        return np.sum([np.nan_to_num(column.to_numpy()).view(np.uint64) for column in shared], axis=0)

    chosen = np.unique(fingerprints(dev_keys))
    return lambda frame: find_in(chosen, fingerprints(frame))[1]
