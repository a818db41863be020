"""An agent's session with one head: it adds a node, joins the launch, and follows it to its end."""

import asyncio
import contextlib
import hashlib
import os
import signal
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from actorrt.actors import scripts
from actorrt.actors.client import runtime_env, session
from actorrt.actors.client.lifecycle import init
from actorrt.actors.client.one_shot import start_one_shot
from actorrt.actors.client.spawning import options
from actorrt.actors.serialization import assignment_search
from actorrt.cluster import admin
from actorrt.cluster.keeper_config import HeadSetup, start_keeper
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.elastic.controller import ElasticDetails
from actorrt.errors import ActorDied, ActorrtError, AuthenticationError
from actorrt.gang.program import Program
from actorrt.gang.rank.member import Member
from actorrt.launch.controller import CHECK_IN_S, LaunchController, LaunchStatus
from actorrt.launch.errors import HeadLost, LaunchError
from actorrt.launch.messages import AgentMessages
from actorrt.launch.policy import Agent, LaunchPlan
from actorrt.launch.ranks import script
from actorrt.launch.ranks.local_workers import LocalWorkers
from actorrt.launch.rendezvous import Head, listen_on
from actorrt.launch.settings import LaunchSettings
from actorrt.node.env import keep_warm
from actorrt.node.setup import NodeSetup
from actorrt.resources.labels import AGENT_LABEL, NODE_ID_LABEL
from actorrt.resources.offer import Offer
from actorrt.resources.quantities import UNIT
from actorrt.runs.arguments import choose_path, new_settings
from actorrt.runs.client import RESTARTS, on_head_node
from actorrt.runs.configs import pack_config
from actorrt.runs.controller import RunSpec
from actorrt.wire.auth import tokens

_HEAD_RESTART_S_MAX = 1.0  # Its keeper holds the port meanwhile, so a refusal means that it is gone.
_LAST_CALL_S_MAX = 2.0
_EXIT_BARRIER_S_MAX = 300.0
_POLL_S = 0.02
_CANCEL_NOTICE_S = 5.0  # For a script that saves when it sees `preempting`, and has no handler for SIGTERM.


class AgentSession:
    def __init__(
        self,
        settings: LaunchSettings,
        offer: Offer,
        head: Head,
        token: bytes,
        workers: LocalWorkers,
        messages: AgentMessages,
    ) -> None:
        self._settings, self._offer, self._head, self._token = settings, offer, head, token
        self._workers, self._messages = workers, messages
        self._is_guest = settings.rendezvous.backend == "actorrt"  # The cluster is not the launch's own.
        self._slot = f"launch-{hashlib.sha256(os.fsencode(settings.rendezvous.run_id)).hexdigest()[:12]}"
        self._controller: Any = None
        self._node_id = ""
        self.has_joined = self.is_leaving = False

    async def run(self) -> LaunchStatus:
        async with self._node() as keeper, init(self._head.address):
            current = session.current()
            if not self._is_guest:
                current.head.patience_s = _HEAD_RESTART_S_MAX
            try:
                status = await self._follow(keeper)
                await self._workers.leftover_logs.upload_and_delete(self._controller)
                await self._leave(_EXIT_BARRIER_S_MAX if self._head.listener else _LAST_CALL_S_MAX, True)
                return status
            except BaseException as error:
                if isinstance(error, ActorrtError) and (current.failure or isinstance(error, ActorDied)):
                    raise HeadLost(
                        f"This agent has lost contact with its launch. {current.failure or error}"
                    ) from None
                await self._leave(_LAST_CALL_S_MAX, False)
                raise

    async def give_notice(self) -> None:
        self.is_leaving = True
        if self._controller is not None:
            with contextlib.suppress(ActorrtError, TimeoutError):
                async with asyncio.timeout(_LAST_CALL_S_MAX / 4):
                    await self._controller.give_notice(self._node_id)

    async def wait_for_the_others(self) -> None:
        """Keep the head up until other agents' workers have had their grace, since they end with it."""
        await self._workers.leftover_logs.upload_and_delete(self._controller)
        if self._controller is not None and self._head.listener:
            with contextlib.suppress(ActorrtError):
                await self._controller.wait_for_warned_ranks()

    async def _leave(self, timeout_s: float, has_ended: bool) -> None:
        if self._controller is not None:
            leaving = self._controller.leave(
                self._node_id, after_the_others=has_ended and bool(self._head.listener)
            )
            with contextlib.suppress(ActorrtError, TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await leaving

    @contextlib.asynccontextmanager
    async def _node(self) -> AsyncIterator[KeeperProcess]:
        head, offer = self._head, self._offer
        if self._is_guest:  # Its host's resources may be on offer through another node already.
            offer = {**offer, "resources": {}, "devices": {}, "sources": {}, "nvml_indexes": {}}
        offer = {
            **offer,
            "resources": {**offer["resources"], self._slot: UNIT},
            "sources": {**offer["sources"], self._slot: "declared"},
            "labels": {**offer["labels"], AGENT_LABEL: self._slot},
        }
        async with admin.observing(head.address, self._token) as observer:
            if not head.listener:
                await self._wait_for_head_node(observer)
            listener, timeout_s = head.listener, self._settings.rendezvous.silence_s
            served = HeadSetup(listener, node_timeout_s=timeout_s) if listener else None
            node = NodeSetup(
                offer, head.own_host, head.address, bool(served), listener=listen_on(head.own_host)
            )
            keeper = start_keeper(self._token, head=served, node=node)
            self._node_id = keeper.node_id
            await admin.wait_until_joined(observer, keeper, "the lines above")
        try:
            yield keeper
        finally:
            await keeper.stop()

    async def _wait_for_head_node(self, observer: admin.Observer) -> None:
        """Wait for the node that is to host the controller. This also finds a wrong token or port."""
        observer.patience_s = _HEAD_RESTART_S_MAX
        try:
            while not (self._is_guest | any(it["is_head"] for it in await observer.inspect(nodes_only=True))):
                await asyncio.sleep(_POLL_S)
        except AuthenticationError:
            raise LaunchError(
                f"The head at {self._head.address} does not hold this agent's token. "
                f"Set {tokens.TOKEN_VARIABLE} to the same secret for every agent, or ACTORRT_HOME to a "
                "folder that they share."
            ) from None
        except ActorrtError as error:
            if observer.was_connected or isinstance(error.__cause__, ConnectionError):
                raise HeadLost(str(error)) from None
            raise LaunchError(
                f"{error} If another program uses that port, choose a different port for the launch."
            ) from None

    async def _follow(self, keeper: KeeperProcess) -> LaunchStatus:
        settings, current = self._settings, session.current()
        agent = self._describe()
        controller, _ = await asyncio.gather(self._find_controller(), self._warm_up(agent))
        status, messages = None, self._messages
        silent_s = 0.0  # Counted in waits, as this process may itself stand still, on Ctrl-Z or a full pipe.
        call: asyncio.Future[LaunchStatus | None] | None = None
        while status is None or not status.is_over:
            is_joining = status is None
            if call is None and status is None:
                agent = agent._replace(
                    generation=messages.generation, failures=messages.failures, group_rank=messages.group_rank
                )
                call = controller.join(agent, (settings.least, settings.most), self.has_joined)
            call = call or controller.check_in(self._node_id, status)
            call.add_done_callback(lambda it: it.cancelled() or it.exception())  # It may be left behind.
            await asyncio.wait([call], timeout=CHECK_IN_S / 2)
            if self.is_leaving:  # Its workers keep their node until they end, whatever the launch does.
                await asyncio.Event().wait()
            silent_s += CHECK_IN_S / 2
            if call.done():
                status, call, silent_s = call.result(), None, 0.0
                if status is None and is_joining:
                    raise HeadLost("The last launch with this id is still ending.")
                if status is not None:
                    self._controller, self.has_joined = controller, True
                    messages.note(status, self._node_id)
                    if status.end and status.end.state == "cancelled":
                        self._workers.stop_later(signal.SIGTERM, _CANCEL_NOTICE_S)
            elif not self._is_guest and silent_s > settings.rendezvous.silence_s + CHECK_IN_S:
                raise HeadLost(
                    f"The agent that serves this launch, at {self._head.address}, has gone silent."
                )
            if keeper.exit_code is not None or self._node_id in current.lost_nodes:
                raise HeadLost("This agent's node has ended, or was declared dead.")
        return status

    def _describe(self) -> Agent:
        settings, rendezvous = self._settings, self._settings.rendezvous
        command = settings.command
        overrides = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
        if len(settings.rank_variables) > 1:
            overrides["OMP_NUM_THREADS"] = "1"
        if settings.most > 1 or not keep_warm.seconds(os.environ):  # A kept template has its seed for good.
            runtime_env.share_hash_seed(rendezvous.run_id)
        # Templates take this path, and so never preload a module that the script's own files shadow.
        with scripts.path_of_script(command if settings.is_script else None):
            captured = runtime_env.capture(
                {name: value for name, value in overrides.items() if name not in os.environ}
            )
        is_named = self._head.listener and rendezvous.backend == "static" and rendezvous.host == "localhost"
        imports = assignment_search.in_script(command) if settings.is_script else []
        return Agent(
            node_id=self._node_id,
            session_id=session.current().id,
            endpoint=self._workers.endpoint,
            profile=captured,
            kind=os.path.abspath(settings.program),
            preload=[script.__name__, Member.__module__, *imports],
            rank_variables=settings.rank_variables,
            role=settings.role,
            node_rank=settings.node_rank,
            master_addr=rendezvous.host if is_named else self._head.own_host,
            shutdown_timeout_s=settings.shutdown_timeout_s,
        )

    async def _warm_up(self, agent: Agent) -> None:
        """Import the script's libraries before joining, so that a launch under way does not wait for them."""
        worker = start_one_shot(
            script.warm_up,
            (),
            options=options(label_selector={NODE_ID_LABEL: self._node_id}),
            label="warm-up",
            kind=agent.kind,
            preload=agent.preload,
            captured_env=agent.profile,
            keeps_devices=True,
        )
        await worker.ended

    async def _find_controller(self) -> Any:
        settings, rendezvous = self._settings, self._settings.rendezvous
        name = os.path.basename(settings.program).removesuffix(".py")
        run = self._messages.run or choose_path(settings.storage, settings.run_name, "auto", name)
        plan = LaunchPlan(
            distributed=replace(
                settings.deadline, strategy="STRICT_SPREAD", grace_s=settings.shutdown_timeout_s
            ),
            least=settings.least,
            most=settings.most,
            max_failures=settings.max_restarts,
            node_wait_s=rendezvous.join_timeout_s,
            run_id=rendezvous.run_id,
            last_call_s=rendezvous.last_call_s,
            earlier_call_id=self._messages.call_id,
        )
        details = ElasticDetails(plan, [{self._slot: 1.0}] * settings.most, pack_config({"script": name}))
        program = Program(name, name, [], b"", None, sources=self._workers.sources)
        spec = RunSpec(run, new_settings(None), "auto", program, details, settings.shutdown_timeout_s)
        shared = on_head_node(
            name=f"launch {rendezvous.run_id}",
            run=run,
            get_if_exists=True,
            grace_s=None if self._is_guest else settings.shutdown_timeout_s,
            detached=True,
            **RESTARTS,
        )
        return await shared.spawn(LaunchController, spec)
