"""What lasts on disk: journals and checkpoints."""
