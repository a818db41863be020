"""An agent's worker processes, and their output."""
