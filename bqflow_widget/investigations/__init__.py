"""A file of what was asked of a broker and what came back, and how a later run finds it."""
