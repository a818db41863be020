"""What runs in a rank: the user's function, and the sending end of its reports and checkpoints."""
