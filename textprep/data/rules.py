"""The rules for reading and splitting rows that an earlier release did not follow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """The rules for reading and splitting rows that a run follows.

    New runs follow all of these. A resumed run keeps its own, so that it meets the same rows.
    """

    reads_compound_cells: bool = True  # It joins fields, opens records and counts annotators' votes.
    counts_every_vote: bool = True  # Votes for no label count, and so do the labels within a cell.
    pools_rare_label_sets: bool = True
    compares_model_inputs: bool = True  # Rows with equal ids are duplicates, and `distill` stratifies.
    avoids_learnt_rows: bool = True  # No row that the starting model or the teacher has learnt is held out.
    inherits_safeguards: bool = True  # An update keeps the old run's split columns, and drops no text steps.
    follows_language: bool = True  # The default encoder is multilingual where the texts are not English.
    finds_every_row: bool = True  # Folders are read whole, and further header rows and totals are not data.
    settles_labels: bool = True  # Stray separators, -1, NA and numbered classes are not taken as they stand.
    reads_whole_texts: bool = True  # A new model reads long texts in windows, and as its own files ask.

    @property
    def duplicate_keys(self) -> tuple[str, ...]:
        return ("text_key", "input_key") if self.compares_model_inputs else ("text_key",)
