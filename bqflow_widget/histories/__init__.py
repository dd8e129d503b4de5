"""Flows kept over time: the store, the pass that fills it, and the monitor."""
