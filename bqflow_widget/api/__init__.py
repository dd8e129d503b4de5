"""The objects that users hold. They are public only as `bqflow_widget` exports them."""
