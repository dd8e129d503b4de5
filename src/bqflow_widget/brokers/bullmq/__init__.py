"""BullMQ on Redis: plain commands to read, and the makers' scripts to write."""
