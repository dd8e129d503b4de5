"""Alarms: a broker's problems over time, as messages. `rules.py` decides when to speak."""
