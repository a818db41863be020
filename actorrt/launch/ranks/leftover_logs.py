"""Uploads the logs that an agent's workers have left on a host that does not have the run's folder.

Only a script that raises or exits with an error uploads its own log. The next generation's ranks upload the
others, and the agent does so for the last generation.
"""

import asyncio
import os
from typing import Any

from actorrt.errors import ActorrtError
from actorrt.gang.messages import pack_plain, unpack_plain
from actorrt.gang.rpc import ControllerClient
from actorrt.runs.formatting.text import tell
from actorrt.storage.files import is_url


class LeftoverLogs:
    def __init__(self) -> None:
        self._workspaces: set[str] = set()
        self._latest = "", 0  # The gang's folder, and the generation.

    def add(self, folder: str, generation: int, working_folder: str) -> None:
        if working_folder != folder:
            self._workspaces.add(working_folder)
            self._latest = folder, generation

    async def upload_and_delete(self, controller: Any) -> None:
        """Call this once the workers have ended."""
        if not any(map(os.path.exists, self._workspaces)):
            return
        from actorrt.gang.rank.relay import url_through
        from actorrt.storage import workspace

        folder, generation = self._latest
        url = folder if is_url(folder) else url_through(_AgentAsker(controller), folder)
        try:
            await asyncio.to_thread(workspace.recover_abandoned, url, generation)
        except (ActorrtError, OSError) as error:
            left = ", ".join(sorted(filter(os.path.exists, self._workspaces)))
            tell(f"actorrt launch: The logs in {left} did not reach the run's folder: {error}")


class _AgentAsker(ControllerClient):
    """Asks through the agent's handle, from another thread. A question about files needs no identity."""

    def __init__(self, controller: Any) -> None:
        self._controller = controller
        self._loop = asyncio.get_running_loop()

    def ask(self, *question: Any) -> Any:
        async def call() -> Any:
            return unpack_plain(await self._controller.ask(0, 0, 0, pack_plain(question)))

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()
