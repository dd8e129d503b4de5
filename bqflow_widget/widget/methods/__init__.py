"""Forms for the Job methods. Each calls the public method that its Python line shows."""

from bqflow_widget.widget.methods.bars import ActionBar, RemedyBar
from bqflow_widget.widget.methods.tab import MethodsTab

__all__ = ["ActionBar", "MethodsTab", "RemedyBar"]
