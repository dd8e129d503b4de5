"""Files, pictures and tables made from a flow."""
