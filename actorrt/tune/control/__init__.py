"""What runs in a sweep's controller: its core, and the two shells that host it."""
