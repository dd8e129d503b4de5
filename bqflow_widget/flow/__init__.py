"""Pure values and algorithms. Nothing here does I/O or knows which broker it describes."""
