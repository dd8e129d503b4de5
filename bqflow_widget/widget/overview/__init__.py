"""The Overview tab: the first screen when there is no job id."""
