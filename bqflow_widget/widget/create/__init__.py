"""The Create tab."""

from bqflow_widget.widget.create.tab import CreateTab

__all__ = ["CreateTab"]
