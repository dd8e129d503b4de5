"""BullMQ: what its back ends share."""
