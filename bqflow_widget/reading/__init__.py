"""Loads, scans and updates flows, on any broker."""
