"""What affected jobs have in common, which like jobs do not."""
