"""The allocation that this process runs in: its address, and daemons on its nodes through srun."""

import asyncio
import contextlib
import ipaddress
import os
import re
import signal
import socket
import subprocess
from asyncio.subprocess import Process
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import psutil

from actorrt._util import linux
from actorrt.engines.base import ClusterRun, EngineError, NodeGroup, UnitState, node_command
from actorrt.engines.slurm.queue import call, find_command
from actorrt.resources.gpus import MASK

_LEAVE_S, _LEAVE_S_MAX = 2.0, 10.0
# srun would take these for its own options, and give a daemon one task's share of its node.
_TASK_LAYOUT = re.compile(
    r"(SLURM|SRUN)_(NTASKS.*|NPROCS|CPUS_PER_.*|GPUS|GPUS_PER_(TASK|SOCKET)|TRES_PER_TASK|(CPU|GPU|MEM|TRES)_BIND.*"
    r"|DISTRIBUTION|HINT|EXACT|EXCLUSIVE|HOSTFILE|LABELIO|STD(IN|OUT|ERR)MODE)"
)


def node_count() -> int | None:
    """How many nodes this allocation has, or None outside one."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    return int(os.environ.get("SLURM_JOB_NUM_NODES") or os.environ.get("SLURM_NNODES") or 1)


def fitted(run: ClusterRun, granted: int) -> ClusterRun:
    """The run with no more nodes than there are."""
    if granted < run.least:
        raise EngineError(
            f"This needs {run.least} nodes, and Slurm job {os.environ['SLURM_JOB_ID']} has {granted}. "
            "Ask for fewer, or start it outside the allocation, where it gets a job of its own."
        )
    counts = [group.count for group in run.groups]
    while sum(counts) > granted:
        counts[counts.index(max(counts))] -= 1
    groups = [replace(group, count=count) for group, count in zip(run.groups, counts, strict=True) if count]
    return replace(run, groups=groups)


def step_command(name: str, group: NodeGroup, head_address: str, first: int = 0) -> list[str]:
    """The srun command for one daemon on each node from `first` on, with all that is allocated there."""
    words = ["srun", f"--job-name={name}", f"--nodes={group.count}", f"--ntasks={group.count}"]
    words += ["--ntasks-per-node=1", f"--relative={first}", "--overlap", "--whole", "--cpu-bind=none"]
    words += ["--mpi=none", "--export=ALL", "--quiet"]
    words += ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]  # One node's end must not end the rest.
    if not group.resources.get("GPU"):  # Without a mask, a node that was granted no GPU would detect all.
        words += ["/bin/sh", "-c", f'export {MASK}="${MASK}"; exec "$@"', "sh"]
    return words + node_command(name, group, head_address)


async def _plan_steps(first: int, count: int) -> list[tuple[int, list[str]]]:
    """Each step's number of nodes, and its flags for GPUs.

    A step inherits GPUs that were asked for by node, but only a share of any others. Where nodes differ,
    only a step on one node can have all of that node's.
    """
    if not os.environ.keys() & {"SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU"}:
        return [(count, [])]
    shown, by_node = await call(["scontrol", "--details", "show", "job", os.environ["SLURM_JOB_ID"]]), []
    for nodes, gres in re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(.*)", shown, re.MULTILINE):
        gpus = ",".join(re.findall(r"\bgpu:[^(,]+", gres))
        by_node += [gpus] * len((await call(["scontrol", "show", "hostnames", nodes])).split())
    if len(set(by_node)) > 1:
        return [(1, [f"--gpus={gpus.replace('gpu:', '') or 0}"]) for gpus in by_node[first : first + count]]
    return [(count, [f"--gres={gpus}" for gpus in by_node[:1] if gpus])]


async def is_in_grace_time() -> bool:
    """Whether Slurm is preempting this job, and may requeue it, but has let it run on so far."""
    words = ["squeue", "--noheader", f"--jobs={os.environ['SLURM_JOB_ID']}"]
    with contextlib.suppress(EngineError):
        shown = await call([*words, "--Format=State,BatchFlag,Requeue,PreemptTime"])
        return bool(re.match(r"RUNNING +1 +1 +(?!N/A|None|Unknown)\S", shown))
    return False


def own_host(interface: str | None) -> str:
    """Where the allocation's nodes reach this process."""
    if interface is not None:
        return _address_of(interface)
    name = _node_address() or socket.gethostname()
    is_alone = name == "localhost" or ("SLURMD_NODENAME" in os.environ and node_count() == 1)
    with contextlib.suppress(OSError):
        if not ipaddress.ip_address(found := socket.gethostbyname(name)).is_loopback or is_alone:
            return found
    raise EngineError(
        f"This host's name, {name}, gives no address that other nodes could use. "
        "Name the network interface that they reach, as in -o interface=eth0."
    )


def _node_address() -> str | None:
    if node := os.environ.get("SLURMD_NODENAME"):
        words = [find_command("scontrol"), "show", "node", node]
        shown = subprocess.run(words, capture_output=True, text=True, errors="replace").stdout
        if found := re.search(r"\bNodeAddr=(\S+)", shown):
            return found[1]
    return None


def _address_of(interface: str) -> str:
    hosts = {
        name: address.address
        for name, addresses in psutil.net_if_addrs().items()
        for address in reversed(addresses)
        if address.family == socket.AF_INET
    }
    if interface not in hosts:
        raise EngineError(
            f"{socket.gethostname()} has no interface {interface!r} with an IPv4 address. "
            f"Choose from: {', '.join(hosts)}."
        )
    return str(hosts[interface])


class SlurmSteps:
    """Runs each group as Slurm steps on nodes of its own. The steps end with this process."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._sruns: dict[str, dict[Process, int]] = {}  # With the number of nodes of each.
        self._used_nodes = 0

    async def start(self, name: str, group: NodeGroup, head_address: str) -> None:
        env = {k: v for k, v in os.environ.items() if k != MASK and not _TASK_LAYOUT.fullmatch(k)}
        for count, gpu_flags in await _plan_steps(self._used_nodes, group.count):
            program, *words = step_command(name, replace(group, count=count), head_address, self._used_nodes)
            self._used_nodes += count
            srun = await asyncio.create_subprocess_exec(
                find_command(program),
                *gpu_flags,
                *words,
                stdin=subprocess.DEVNULL,
                env={**env, **self._variables},
                start_new_session=True,  # At Ctrl-C it would kill the daemons before the script has ended.
                preexec_fn=partial(linux.signal_on_parent_death, signal.SIGTERM, os.getpid()),
            )
            self._sruns.setdefault(name, {})[srun] = count

    def states(self) -> dict[str, UnitState]:
        states = {}
        for name, sruns in self._sruns.items():
            codes = [srun.returncode for srun in sruns]
            code = next(filter(None, codes), 0)
            ended = UnitState("ended", code, f"srun has exited with {code}")
            nodes_ended = sum(count for srun, count in sruns.items() if srun.returncode is not None)
            states[name] = UnitState("running", nodes_ended=nodes_ended) if None in codes else ended
        return states

    async def stop(self, name: str) -> None:
        await asyncio.gather(*map(_end, self._sruns.pop(name, ())))


async def _end(srun: Process) -> None:
    """End an srun. SIGTERM kills its step, so dismissed daemons first get a moment to leave."""
    for wait_s, then in ((_LEAVE_S, srun.terminate), (_LEAVE_S_MAX, srun.kill)):
        try:
            async with asyncio.timeout(wait_s):
                await srun.wait()
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                then()
    await srun.wait()
