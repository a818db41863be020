"""The node daemon, its templates, and the process trees that it owns."""
