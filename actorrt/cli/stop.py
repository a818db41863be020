"""`actorrt stop`."""

import asyncio
import contextlib
import os
import shutil
import time

import click
import psutil

from actorrt._util import linux
from actorrt.cli import kept_templates
from actorrt.cli.connecting import address_option, connect
from actorrt.cluster import registry
from actorrt.cluster.discovery import ADDRESS_VARIABLE, resolve_address
from actorrt.errors import ActorrtError
from actorrt.node.reaper import is_alive, is_kept
from actorrt.node.signals import STOP_NOW
from actorrt.wire import messages as m
from actorrt.wire import sockets
from actorrt.wire.schemas import AUTOSCALER_NAME

_DISMISS_S_MAX = 3.0
_STOP_S_MAX = 15.0


@click.command()
@address_option
@click.option("--force", is_flag=True, help="SIGKILL everything at once, with no time to flush files.")
@click.option("--kept", is_flag=True, help="End only the kept templates, and no cluster.")
def stop(address: str, force: bool, kept: bool) -> None:
    """Stop one cluster's processes on this host, and no others.

    On the head's host this ends the cluster: its other nodes are told to leave, and its state is deleted.
    Without --address it also ends every template that ACTORRT_KEEP_WARM has kept on this host.

    \b
    Example:
      actorrt stop --address 127.0.0.1:7411
    """
    if not kept:
        _stop_cluster(address, force)
    if kept or address == "auto":  # Last, since a cluster that ends may leave more.
        count = kept_templates.end()
        if count or kept:
            click.echo(f"Stopped {count} kept template(s).")


def _stop_cluster(address: str, force: bool) -> None:
    if address == "auto" and not os.environ.get(ADDRESS_VARIABLE) and not registry.running():
        click.echo("No cluster is running on this host.")
        return
    address = resolve_address(address)
    entries = [entry for entry in registry.running() if sockets.same_address(entry.address, address)]
    if not entries and os.path.isdir(registry.head_dir(address)):
        shutil.rmtree(registry.head_dir(address))
        click.echo(f"The head of {address} had already ended. Its state is deleted.")
        return
    if not entries:
        others = ", ".join(sorted({entry.address for entry in registry.running()})) or "none"
        raise ActorrtError(f"No node of {address} was started on this host. Clusters here: {others}.")
    if any(entry.is_head for entry in entries):
        try:
            asyncio.run(_dismiss_nodes(address, force))
        except (ActorrtError, ValueError, TimeoutError) as error:
            cause = str(error) or "The head does not answer."
            click.echo(f"Other hosts were not told to leave; run `actorrt stop` on each. {cause}", err=True)
    keepers = [process for entry in entries if (process := entry.process())]
    family = _with_descendants(keepers)
    for keeper in keepers:
        with contextlib.suppress(psutil.NoSuchProcess):
            keeper.send_signal(STOP_NOW)
            keeper.resume()
    if force or not _wait_until_gone(family):
        _kill(keepers, family)
    for entry in entries:
        registry.remove(entry)
        if entry.is_head:
            shutil.rmtree(registry.head_dir(entry.address), ignore_errors=True)
        with contextlib.suppress(OSError):
            if entry.log_path and not os.path.getsize(entry.log_path):
                os.unlink(entry.log_path)
    click.echo(f"Stopped {len(entries)} node(s) of {address} on this host.")


async def _dismiss_nodes(address: str, force: bool) -> None:
    async with connect(address) as head:
        async with asyncio.timeout(_DISMISS_S_MAX):
            overview = await head.inspect(nodes_only=False)
        if any(actor["name"] == AUTOSCALER_NAME for actor in overview["actors"]):  # It may not have reported.
            from actorrt.engines.autoscaling.autoscaler import stop_autoscaler

            await stop_autoscaler(address)
        async with asyncio.timeout(_DISMISS_S_MAX):
            await head.request(m.Dismiss(force))


def _with_descendants(keepers: list[psutil.Process]) -> list[psutil.Process]:
    """Without kept templates and what is beneath them, which may be another cluster's workers."""
    family = list(keepers)
    for keeper in keepers:
        with contextlib.suppress(psutil.NoSuchProcess):
            family += keeper.children(recursive=True)
    kept = [process.pid for process in family if is_kept(process.pid)]
    spared = {*kept, *(pid for root in kept for pid, _ in linux.descendants(root))}
    return [process for process in family if process.pid not in spared]


def _is_left(process: psutil.Process) -> bool:
    return is_alive(process) and not is_kept(process.pid)


def _wait_until_gone(processes: list[psutil.Process]) -> bool:
    deadline_s = time.monotonic() + _STOP_S_MAX
    while (processes := list(filter(_is_left, processes))) and time.monotonic() < deadline_s:
        time.sleep(0.01)
    return not processes


def _kill(keepers: list[psutil.Process], family: list[psutil.Process]) -> None:
    """The keepers go last, as each inherits and kills whatever was born meanwhile."""
    for doomed in ({*family, *_with_descendants(keepers)} - {*keepers}, keepers):
        for process in doomed:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        if _wait_until_gone([*keepers, *family]):
            return
    stuck = ", ".join(str(process.pid) for process in family if _is_left(process))
    raise ActorrtError(
        f"Processes {stuck} still run after SIGKILL. They are probably stuck in a driver or on a disk."
    )
