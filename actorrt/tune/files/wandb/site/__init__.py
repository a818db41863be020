"""A folder for PYTHONPATH, so that any Python that a command starts loads its `sitecustomize`."""
