"""One adapter for each way a system is driven. Each is imported only in its own measurement."""
