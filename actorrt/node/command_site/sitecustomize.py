"""On the PYTHONPATH of a job's command, so that any Python which it starts gives its stacks when asked.

That Python may lack actorrt, so this repeats the signal and the name in `node/stack_dumps.py`.
"""

import contextlib
import faulthandler
import os
import signal
import sys

with contextlib.suppress(ImportError, AttributeError, OSError, ValueError):
    import ctypes  # conda's Python has no os.memfd_create.

    faulthandler.register(signal.SIGURG, ctypes.CDLL(None).memfd_create(b"actorrt-command-stacks", 1))

# Make way for the installation's own module of this name.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)
