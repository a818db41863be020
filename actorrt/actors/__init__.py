"""Actors: the caller's side, the worker's side, and what passes between them."""
