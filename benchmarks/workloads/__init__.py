"""What is timed and checked, written once for every system."""
