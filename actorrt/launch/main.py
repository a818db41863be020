"""An agent from start to exit: it follows its launch from head to head, until that ends or a signal comes."""

import asyncio
import contextlib
import logging
import signal
import time

from actorrt._util.aio import first_of
from actorrt.errors import ActorrtError
from actorrt.launch.agent import AgentSession
from actorrt.launch.controller import LaunchStatus
from actorrt.launch.errors import HeadLost, LaunchError
from actorrt.launch.flags import parse_flags
from actorrt.launch.home import writable_home
from actorrt.launch.messages import AgentMessages, conclude
from actorrt.launch.ranks.local_workers import LocalWorkers
from actorrt.launch.ranks.torchrun_logs import TorchrunLogs, fill_closed_streams
from actorrt.launch.rendezvous import Head, HeadFinder
from actorrt.launch.settings import LaunchSettings, settings_of
from actorrt.resources.offer import Offer, make_offer
from actorrt.runs.formatting.text import tell
from actorrt.runs.records import failure_from
from actorrt.wire.auth import tls

_TEE_S = 0.05
_RETRY_S = 0.2


def main(words: list[str]) -> int:
    """The exit status is torchrun's: 0, 2 for bad usage, and otherwise 1."""
    fill_closed_streams()
    logging.basicConfig(format="actorrt launch: %(message)s", level=logging.ERROR)
    try:
        flags, offer = parse_flags(words), make_offer(None, None, None, None)
        settings = settings_of(flags, offer, _say)
        tls.configure_from_environment()
        with writable_home(settings, _say) as token:
            return asyncio.run(_Launcher(settings, offer, token).run())
    except (ActorrtError, ValueError, OSError) as error:
        _say(str(error))
    except KeyboardInterrupt:
        _say("Interrupted.")
    return 1


def _say(text: str) -> None:
    tell(f"actorrt launch: {text}")


class _Launcher:
    def __init__(self, settings: LaunchSettings, offer: Offer, token: bytes) -> None:
        self._settings, self._offer, self._token = settings, offer, token
        self._finder = HeadFinder(settings.rendezvous, _say)
        self._messages = AgentMessages(settings, _say)
        self._agent_session: AgentSession | None = None
        self._signalled: asyncio.Queue[signal.Signals] = asyncio.Queue()

    async def run(self) -> int:
        settings = self._settings
        for number in settings.signals:
            asyncio.get_running_loop().add_signal_handler(number, self._signalled.put_nowait, number)
        logs = TorchrunLogs(settings.logs, settings.rendezvous.run_id, settings.role)
        with (
            contextlib.closing(logs),
            contextlib.closing(LocalWorkers(settings, logs, self._token)) as workers,
        ):
            status = await first_of(self._follow(workers), self._obey_signals(workers), _tee(logs))
        if status is None or status.end is None:
            return 1
        if status.end.state == "finished":
            return 0
        failure = failure_from(status.end.failure)
        local_rank = workers.local_ranks.get(-1 if failure is None or failure.rank is None else failure.rank)
        error_file = "" if local_rank is None else logs.error_file(status.failures - 1, local_rank)
        _say(conclude(status, error_file, logs.folder))
        return 1

    async def _follow(self, workers: LocalWorkers) -> LaunchStatus | None:
        settings, rendezvous = self._settings, self._settings.rendezvous
        deadline_s = time.monotonic() + (timeout_s := rendezvous.join_timeout_s)
        while True:
            head = await self._finder.find(timeout_s)
            self._agent_session = agent_session = AgentSession(
                settings, self._offer, head, self._token, workers, self._messages
            )
            try:
                return await first_of(agent_session.run(), self._watch(head, agent_session))
            except HeadLost as error:
                if agent_session.has_joined and self._messages.generation >= 0:
                    if not settings.max_restarts and settings.least == settings.most:
                        raise LaunchError(f"The launch failed, as --max-restarts is 0. {error}") from None
                    _say(f"{error} Trying to join the launch again.")
                    deadline_s = time.monotonic() + (timeout_s := rendezvous.read_timeout_s)
                elif time.monotonic() > deadline_s:
                    raise
            finally:
                await self._finder.resign()
            await asyncio.sleep(_RETRY_S)

    async def _watch(self, head: Head, agent_session: AgentSession) -> None:
        try:
            await self._finder.watch(head)
        except LaunchError:
            if not agent_session.is_leaving:
                raise
        await asyncio.Event().wait()  # Its workers are using their grace.

    async def _obey_signals(self, workers: LocalWorkers) -> None:
        number, timeout_s = await self._signalled.get(), self._settings.shutdown_timeout_s
        _say(f"Got {number.name}. Its workers have {timeout_s:g} s to end.")
        if agent_session := self._agent_session:
            await agent_session.give_notice()
        workers.stop(number)
        await first_of(
            self._wait_for_workers(workers, agent_session), asyncio.sleep(timeout_s), self._second_ctrl_c()
        )
        if stubborn := workers.kill():
            _say(f"Killed local rank(s) {', '.join(map(str, stubborn))} with SIGKILL, as they had not ended.")

    async def _wait_for_workers(self, workers: LocalWorkers, agent_session: AgentSession | None) -> None:
        await workers.wait()
        if agent_session:
            await agent_session.wait_for_the_others()

    async def _second_ctrl_c(self) -> None:
        """Wait for a second Ctrl-C. Engines send SIGTERM twice, so no other signal ends the grace."""
        while await self._signalled.get() != signal.SIGINT:
            pass


async def _tee(logs: TorchrunLogs) -> None:
    while True:
        await asyncio.sleep(_TEE_S)
        logs.pass_on()
