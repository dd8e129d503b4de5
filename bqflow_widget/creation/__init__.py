"""Turns what a user wrote into a checked plan of new jobs, for any broker. No I/O."""
