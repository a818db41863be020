"""A pod's entry point. Every pod is a node, and pod 0 of a run hosts its head and its command too."""

import asyncio
import json
import os
import signal
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import psutil

from actorrt.cluster import admin
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.engines import run_host
from actorrt.engines.base import JOIN_S_MAX, ClusterRun, EngineError, NodeGroup, origin_of
from actorrt.engines.kubernetes import pod_protocol
from actorrt.errors import ActorrtError, AuthenticationError
from actorrt.node.setup import NodeSetup
from actorrt.resources.offer import make_offer
from actorrt.storage.packages import unpack_files
from actorrt.version import __version__
from actorrt.wire.auth import tls, tokens

_YIELD_AFTER_S = 300.0


def container_environment() -> tuple[str, dict[str, str]]:
    """The folder and variables of this pod's image. A worker's own are its caller's, from another image."""
    entry_point = psutil.Process(int(Path(pod_protocol.PID_PATH).read_text()))
    env = {name: value for name, value in entry_point.environ().items() if name != tokens.TOKEN_VARIABLE}
    return entry_point.cwd(), env


class _Pod:
    def __init__(self, config: pod_protocol.PodConfig) -> None:
        self._config = config
        self._ip = os.environ[pod_protocol.IP_VARIABLE]
        self._token = tokens.load_token(create=False)
        self._terminated = asyncio.Event()

    async def run(self) -> int:
        """Run the pod, and return the container's exit code."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._terminated.set)
        if (fields := self._config["run"]) and os.environ.get(pod_protocol.INDEX_VARIABLE) == "0":
            return await self._host(ClusterRun.from_fields(fields))
        code = await self._join()
        return pod_protocol.EXIT_DISRUPTED if self._terminated.is_set() else code

    async def _host(self, run: ClusterRun) -> int:
        async with (
            run_host.serving(self._ip, pod_protocol.HEAD_PORT, self._token) as head,
            self._node(head, is_head=True),
        ):
            if self._terminated.is_set():
                return pod_protocol.EXIT_DISRUPTED
            code = await run_host.run_command(run, head, self._token, None, on_sigterm=self._terminated.set)
            if self._terminated.is_set():  # The other nodes stay, for the pod that replaces this one.
                return pod_protocol.EXIT_DISRUPTED
            await run_host.dismiss(head)
            return _write_result(code, "")

    async def _join(self) -> int:
        terminated = asyncio.create_task(self._terminated.wait())
        found = asyncio.create_task(self._wait_for_head())
        await asyncio.wait([terminated, found], return_when=asyncio.FIRST_COMPLETED)
        if terminated.done() or not found.result():
            return pod_protocol.EXIT_DISRUPTED
        try:
            async with (
                admin.observing(self._config["head_address"], self._token) as head,
                self._node(head, is_head=False) as keeper,
            ):
                terminated.add_done_callback(lambda _: keeper.drain())
                await keeper.wait()
                return int(keeper.exit_code != 0)
        except ActorrtError as error:  # The head has gone again, which need not end the run.
            print(error, file=sys.stderr)
            return 1

    async def _wait_for_head(self) -> bool:
        """Wait for the head. Returns False if this pod should exit, as pod 0 may need its resources."""
        address, is_of_run = self._config["head_address"], self._config["is_of_run"]
        wait_s = _YIELD_AFTER_S if is_of_run else JOIN_S_MAX
        try:
            await admin.reach_head(address, self._token, wait_s)
        except ActorrtError as error:
            if not is_of_run or isinstance(error, AuthenticationError):
                raise
            print(f"This pod makes room for pod 0. {error}", file=sys.stderr)
            return False
        return True

    def _node(self, head: admin.Observer, *, is_head: bool) -> AbstractAsyncContextManager[KeeperProcess]:
        group = NodeGroup(**self._config["group"])
        offer = make_offer(None, None, group.resources, group.labels)
        origin = origin_of(self._config["unit"], group)
        node = NodeSetup(offer, self._ip, head.address, is_head, origin)
        return admin.running_node(head, self._token, node, "its pod's log")


def _write_result(code: int, reason: str) -> int:
    Path(pod_protocol.RESULT_PATH).write_text(json.dumps([code, reason[:1000].rstrip(".")]))
    return pod_protocol.EXIT_FAILED if code else 0


def _prepare() -> pod_protocol.PodConfig:
    config: pod_protocol.PodConfig = json.loads(
        Path(pod_protocol.SECRET_FOLDER, pod_protocol.CONFIG_FILE).read_text()
    )
    if config["version"] != __version__:
        raise EngineError(
            f"The image has actorrt {__version__}, and the submitter {config['version']}. "
            "Build the image again, with the submitter's version."
        )
    if (code := Path(pod_protocol.SECRET_FOLDER, pod_protocol.CODE_FILE)).exists():
        unpack_files(code.read_bytes(), pod_protocol.CODE_FOLDER)
    if config["starts_in_code"]:
        os.chdir(pod_protocol.CODE_FOLDER)
    Path(pod_protocol.PID_PATH).write_text(str(os.getpid()))
    tls.configure_from_environment()
    return config


def main() -> int:
    try:
        return asyncio.run(_Pod(_prepare()).run())
    except (ActorrtError, ValueError) as error:  # A replacement pod would fail in the same way.
        print(error, file=sys.stderr)
        return _write_result(1, str(error))


if __name__ == "__main__":
    sys.exit(main())
