"""Where a run takes place: its folder, its device and ranks, and what it must keep to be resumed."""
