"""What callers and ranks saw, in a file that is not actorrt's and is not on the disk that gets filled."""

import json
import os
import time

VARIABLE = "CHAOS_WITNESS"


def note(kind, run, **fields):
    line = json.dumps({"kind": kind, "run": run, "time": time.time(), **fields}) + "\n"
    with open(os.environ[VARIABLE], "ab", buffering=0) as file:
        file.write(line.encode())


class Witness:
    def __init__(self):
        self.events = []
        self._offset = 0

    def read(self):
        """The events since the last call."""
        with open(os.environ[VARIABLE], "a+b") as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in lines)
        new = [json.loads(line) for line in lines]
        self.events += new
        return new

    def of(self, kind):
        return [event for event in self.events if event["kind"] == kind]
