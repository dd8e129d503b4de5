"""Many single-job actions, chosen from verdicts and run in order."""
