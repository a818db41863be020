"""A named map as a run: its records, its results on storage, and the thread that commits them."""
