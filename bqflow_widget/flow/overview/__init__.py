"""What is wrong on a whole broker, as values."""
