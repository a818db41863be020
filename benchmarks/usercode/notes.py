"""What ranks write down for the workload, outside the system that is being measured."""

import json
from pathlib import Path
from typing import Any, NamedTuple


class Notes(NamedTuple):
    folder: str

    def add(self, kind: str, **fields: Any) -> None:
        # One appending write, so that lines neither mix nor are cut by a kill.
        with open(Path(self.folder, kind), "a") as file:
            file.write(json.dumps(fields) + "\n")

    def read(self, kind: str) -> list[dict[str, Any]]:
        path = Path(self.folder, kind)
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
