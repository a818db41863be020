"""Groups of ranked actors, and queues between actors."""
