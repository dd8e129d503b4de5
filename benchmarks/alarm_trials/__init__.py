"""Trials of the alarms: seeded incidents and harmless events, beside a real `bqflow monitor`."""
