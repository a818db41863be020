"""A real Jupyter kernel."""

import contextlib
import tempfile

from jupyter_client.manager import KernelManager


@contextlib.contextmanager
def running_kernel(folder):
    """Yields the manager and the client of a kernel that works in the folder."""
    # Over TCP, another test may take a port between when Jupyter picks it and when the kernel binds it.
    with tempfile.TemporaryDirectory() as sockets:
        manager = KernelManager(transport="ipc", ip=f"{sockets}/kernel")
        manager.start_kernel(cwd=folder)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=60)
            yield manager, client
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
