"""The worker's side: its main function, and running an actor's calls."""
