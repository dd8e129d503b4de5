"""Where a flow's time went."""
