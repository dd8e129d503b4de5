"""Trials of the verdict, with the broker as the judge. The method is in docs/trials.md."""
