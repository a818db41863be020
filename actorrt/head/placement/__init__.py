"""Where actors and placement groups go: the queue of requests, and the search for nodes that fit."""
