"""BullMQ on Redis: plain commands to read, and BullMQ's own Lua scripts to write."""
