"""Speed, measured side by side. Run `python -m benchmarks` from the repository's root."""
