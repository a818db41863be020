"""The caller's side: the session, spawning, handles and calls, and shared values."""
