"""What the jobs of the open problem, or of the selected blocker, have in common."""
