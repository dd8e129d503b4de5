"""BullMQ's jobs, where PostgreSQL stores them."""
