"""The interpreter, working directory and environment variables that a worker starts with."""
