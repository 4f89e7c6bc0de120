"""The rules for reading and splitting rows, which have changed between releases."""

from dataclasses import dataclass

from textprep.ownership import FORMAT_VERSION


@dataclass(frozen=True)
class RunRules:
    """A resumed run follows the rules of the version that it began in, so that it meets the same rows."""

    version: int = FORMAT_VERSION  # That of the run folder's record.

    @property
    def reads_compound_cells(self) -> bool:
        """Version 1 took cells as they were: it joined no fields, opened no records and counted no votes."""
        return self.version >= 2

    @property
    def follows_tokenizer_config(self) -> bool:
        return self.version >= 2

    @property
    def pools_rare_label_sets(self) -> bool:
        return self.version >= 2

    @property
    def tunes_threshold(self) -> bool:
        return self.version >= 2

    @property
    def compares_model_inputs(self) -> bool:
        """Before version 3, only equal texts counted as duplicates, and `distill` did not stratify."""
        return self.version >= 3

    @property
    def duplicate_keys(self) -> tuple[str, ...]:
        return ("text_key", "input_key") if self.compares_model_inputs else ("text_key",)

    @property
    def counts_every_vote(self) -> bool:
        """Before version 3, a vote for no label was not counted, nor were the labels within a cell."""
        return self.version >= 3

    @property
    def follows_starting_model(self) -> bool:
        """Before version 3, a run ignored what its starting model says of itself, and had learnt from."""
        return self.version >= 3

    @property
    def calibrates_out_of_fold(self) -> bool:
        """Before version 3, a run without dev rows got no temperature."""
        return self.version >= 3


CURRENT_RULES = RunRules()
