"""Repairing, replaying and removing whole flows."""
