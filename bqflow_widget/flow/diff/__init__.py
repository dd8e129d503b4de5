"""What differs between two flows."""
