"""Sessions, handles, calls, shared values, the worker, and all pickling."""
