"""Reading from brokers: one small protocol, and a folder for each broker."""
