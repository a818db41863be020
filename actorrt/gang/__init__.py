"""Ranked processes that run one function together, and the path their reports take."""
