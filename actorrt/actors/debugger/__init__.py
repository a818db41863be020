"""`breakpoint()` in a worker: pdb runs there, and its prompt is shown by the program that owns the worker."""
