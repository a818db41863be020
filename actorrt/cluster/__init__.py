"""The keeper process, starting a head or a node, and finding a running cluster."""
