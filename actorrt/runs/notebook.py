"""One output of a notebook's cell, updated in place."""

import sys
from collections import deque
from typing import Any

from actorrt.runs import markup
from actorrt.runs.text import printable_lines

REDRAW_INTERVAL_S = 0.5
_MESSAGES_MAX = 14


def in_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None


class LiveDisplay:
    """A heading, a body that is drawn anew each time, and the latest messages."""

    def __init__(self, heading: str) -> None:
        self.messages: deque[str] = deque(maxlen=_MESSAGES_MAX)
        self._heading = heading
        self._handle: Any = None

    def draw(self, body: str, status: str) -> None:
        """`body` is HTML. A front end that shows none has the status and the messages."""
        messages = markup.preformatted("\n".join(self.messages)) if self.messages else ""
        bundle = {
            "text/html": markup.document(
                markup.paragraph(self._heading), body, markup.paragraph(status), messages
            ),
            "text/plain": printable_lines("\n".join([self._heading, status, *self.messages])),
        }
        if self._handle is None:
            self._handle = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
