"""What to draw, as values: folding, layout, cards and charts."""
