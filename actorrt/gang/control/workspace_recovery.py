"""Uploads the log and files that a killed rank left in its workspace, from that rank's node."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from functools import partial

from actorrt.actors.client import session
from actorrt.actors.client.one_shot import start_one_shot
from actorrt.actors.client.spawning import options
from actorrt.errors import ActorrtError
from actorrt.gang.rpc import ControllerClient, Endpoint
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.storage.files import is_url
from actorrt.storage.served_folder import Nonce, is_shared
from actorrt.wire import messages as m

_PLACEMENT_S_MAX = 10.0  # It needs no resources, so it waits only if its node has just begun to leave.

Attempt = tuple[str, int]  # A gang's folder, and a generation.


class WorkspaceRecovery:
    def __init__(
        self, run: str, controller: Endpoint, nonce: Nonce | None, on_error: Callable[[OSError], None]
    ) -> None:
        self._is_remote = is_url(run)
        self._controller = controller
        self._nonce = nonce
        self._on_error = on_error
        self._uploads: dict[asyncio.Task[None], Collection[int]] = {}  # With the keys of their gangs.

    def may_have_workspace(self, node_id: str) -> bool:
        """Ranks have one if the run is at a URL, or if their node does not share the controller's disk."""
        return self._is_remote or (self._nonce is not None and node_id != self._controller[1])

    def start(self, attempts: dict[int, Attempt], node_ids: set[str] | None) -> None:
        """Recover the workspaces of these gangs' attempts, and of earlier ones. None means every node."""
        if attempts and (self._is_remote or self._nonce is not None):
            upload = asyncio.create_task(self._upload(list(attempts.values()), node_ids))
            self._uploads[upload] = attempts.keys()
            upload.add_done_callback(self._uploads.pop)

    async def wait(self, key: int | None = None) -> None:
        """Return once the uploads of one gang, or of all, have ended."""
        if uploads := [upload for upload, keys in self._uploads.items() if key is None or key in keys]:
            await asyncio.wait(uploads)

    async def _upload(self, attempts: list[Attempt], node_ids: set[str] | None) -> None:
        with contextlib.suppress(ActorrtError):  # The cluster has ended.
            nodes = await session.current().head.request(m.Inspect(nodes_only=True))
            usable = {node["id"] for node in nodes if node["state"] not in ("draining", "dead")}
            chosen = filter(self.may_have_workspace, usable if node_ids is None else usable & node_ids)
            await asyncio.gather(*map(partial(self._upload_from, attempts), sorted(chosen)))

    async def _upload_from(self, attempts: list[Attempt], node_id: str) -> None:
        worker = start_one_shot(
            upload_workspaces,
            (attempts, self._controller, self._nonce),
            options=options(label_selector={NODE_ID_LABEL: node_id}),
            label="upload of a killed rank's files",
            kind=__name__,
        )
        if not (await asyncio.wait([worker.started], timeout=_PLACEMENT_S_MAX))[0]:
            worker.kill(0)
        try:
            await worker.ended
        except OSError as error:
            self._on_error(error)
        except ActorrtError:  # Its node has gone, and the files with it.
            pass


def upload_workspaces(attempts: list[Attempt], controller: Endpoint, nonce: Nonce | None) -> None:
    from actorrt.storage import workspace

    if nonce is not None:
        if is_shared(nonce):
            return
        from actorrt.gang.rank.relay import url_through

        client = ControllerClient(controller, (0, 0, 0))  # A request for a file is answered whoever makes it.
        attempts = [(url_through(client, folder), generation) for folder, generation in attempts]
    for folder, generation in attempts:
        workspace.recover_abandoned(folder, generation)
