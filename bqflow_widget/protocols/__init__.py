"""What a broker must provide."""
