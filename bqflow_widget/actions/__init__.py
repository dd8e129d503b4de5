"""What may be done to a job in its state, what will follow, and the record of what was done."""
