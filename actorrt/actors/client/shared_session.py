"""The session that `init` opens: it joins a cluster or starts a private one, and ends what it started."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import math
import os

from actorrt.actors.client import runtime_env
from actorrt.actors.client.init_arguments import Arguments
from actorrt.actors.client.session import Session
from actorrt.cluster.discovery import resolve_address
from actorrt.cluster.keeper_config import HeadSetup, start_keeper
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.cluster.private_start import PrivateStart
from actorrt.errors import ActorrtError, AuthenticationError
from actorrt.node.env import keep_warm
from actorrt.node.setup import NodeSetup
from actorrt.resources.offer import make_offer
from actorrt.wire import messages as m
from actorrt.wire import references
from actorrt.wire.auth import tls, tokens
from actorrt.wire.exit_flush import finish_writing
from actorrt.wire.schemas import HEAD_PATIENCE_S, new_id

END_SESSION_S_MAX = 10.0
_LAST_CALLS_S_MAX = 5.0


class SharedSession:
    """A session that this process opened, and how many `init`s share it."""

    def __init__(self, arguments: Arguments, start: str | PrivateStart) -> None:
        """`start` is the address of a cluster to join, or the beginning of a private one."""
        self.arguments = arguments
        self.users = 0
        self.is_exiting = False
        self.pid = os.getpid()
        self._keeper: KeeperProcess | None = None
        self._closed: concurrent.futures.Future[None] | None = None
        root = arguments.working_dir
        runtime_env.use_package({"hash": "", "root": root, "marks": {}} if root else None)
        if keep_warm.seconds(os.environ):  # A kept template has its seed for good.
            runtime_env.share_hash_seed(keep_warm.VARIABLE)
        self.session = self._join(start) if isinstance(start, str) else self._start_private(start)
        self._serials = itertools.count(1)
        self._references = references.ReferenceCounter(self.session.id, self._report, is_worker=False)
        references.counter = self._references
        self.opened = asyncio.run_coroutine_threadsafe(self._open(), self.session.loop)

    def _report(self, changes: list[references.Change]) -> None:
        self.session.head.ask(m.Counted(next(self._serials), changes))

    async def _open(self) -> None:
        await self.session.locate(wait=self.session.private)
        if self.session.node_keeps_warm:
            runtime_env.share_hash_seed(keep_warm.VARIABLE)
        if (root := self.arguments.working_dir) and not self.session.private:
            runtime_env.use_package(await runtime_env.upload_working_dir(root, self.session.head))

    @property
    def has_failed(self) -> bool:
        started_here = self._keeper is not None and self.pid == os.getpid()
        return bool(
            self.session.failure or (started_here and self._keeper and self._keeper.exit_code is not None)
        )

    def _join(self, address: str) -> Session:
        for name in ("labels", "resources", "num_cpus", "num_gpus"):
            if getattr(self.arguments, name) is not None:
                what = name if name in ("labels", "resources") else f"{name} and other resources"
                raise ValueError(
                    f"When joining an existing cluster ({address}), {what} must not be provided. Drop {name} "
                    "from init(), and give it to `actorrt start` for each node."
                )
        address = resolve_address(address)
        tls.configure_from_environment()
        session_id = new_id()
        return Session(address, tokens.load_token(create=False), HEAD_PATIENCE_S, session_id, session_id)

    def _start_private(self, start: PrivateStart) -> Session:
        address, keeper = start.address, start.keeper
        _, num_cpus, num_gpus, resources, labels, _ = self.arguments
        offer = make_offer(num_cpus, num_gpus, resources, labels)
        first_profile = runtime_env.capture({})[0]
        try:
            token = tokens.load_token(create=True)
        except (OSError, AuthenticationError):  # With no usable home, nobody else can join; no matter.
            token = tokens.new_token()
        session_id = new_id()
        # Its one node is never timed out, since the keeper sees that daemon's process.
        head = HeadSetup(start.listener, node_timeout_s=math.inf)
        node = NodeSetup(
            offer,
            None,
            address,
            True,
            head_patience_s=0,
            first_session=(session_id, first_profile),
            guessed=start.guessed,
        )
        self._keeper = start_keeper(token, head=head, node=node, keeper=keeper)
        private = Session(address, token, 0, session_id, session_id)
        private.crash_reports = keeper.crash_reports
        return private

    def close(self) -> concurrent.futures.Future[None]:
        if self._closed is None:
            self._closed = concurrent.futures.Future()
            self._closed.set_running_or_notify_cancel()  # It goes on if whoever awaits it is cancelled.
            self._closing = asyncio.run_coroutine_threadsafe(self._close(self._closed), self.session.loop)
        return self._closed

    async def _close(self, closed: concurrent.futures.Future[None]) -> None:
        try:
            self.opened.cancel()
            if self.pid == os.getpid():
                if not self.session.private:  # Calls to actors that outlive this session still count.
                    finish_writing(_LAST_CALLS_S_MAX)
                self._references.close(drops_all=self.is_exiting)
                if self.session.head.connection:
                    with contextlib.suppress(ActorrtError, TimeoutError):
                        async with asyncio.timeout(END_SESSION_S_MAX):
                            await self.session.head.request(m.EndSession())
                self.session.head.close(ActorrtError("The session was shut down."))
                if self._keeper:
                    await self._keeper.stop()
        finally:
            self.session.close(ActorrtError("The session was shut down."))
            closed.set_result(None)
