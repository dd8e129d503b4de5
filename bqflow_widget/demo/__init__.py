"""Real brokers on loopback, with sample flows and workers."""
