"""Summing tensors across ranks, so that the sum counts on all that live or on none. It needs torch."""
