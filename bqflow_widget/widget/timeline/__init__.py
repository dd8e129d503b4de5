"""The Timeline tab: where a flow's time went."""

from bqflow_widget.widget.timeline.tab import TimelineTab

__all__ = ["TimelineTab"]
