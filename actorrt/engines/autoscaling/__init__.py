"""The autoscaler, which adds nodes for waiting requests and removes idle ones."""
