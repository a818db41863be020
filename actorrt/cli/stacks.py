"""`actorrt stacks`."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from actorrt.catalog.finding import find_run
from actorrt.cli.flags import storage_option
from actorrt.cli.survey import Found, actors_called, any_cluster_option, find_clusters, list_actors, surveying
from actorrt.errors import ActorrtError
from actorrt.gang.stack_text import name_ranks, shorten
from actorrt.node.stack_dumps import without_thread_ids
from actorrt.runs.formatting.text import listed, printable
from actorrt.storage.files import is_url
from actorrt.wire import messages as m

_READINGS_MAX = 256  # At once.
_NAMES_MAX = 12


@click.command()
@click.argument("target", metavar="[RUN|ACTOR]", required=False)
@any_cluster_option
@storage_option
@click.option("--full", is_flag=True, help="Also show actorrt's own threads, and how it called your code.")
def stacks(target: str | None, address: str, storage: str | None, full: bool) -> None:
    """Show the Python stack of every rank, trial, actor and task, even if it is blocked in C.

    RUN is a run's name or folder. ACTOR is the name, id or class of an actor or a group, or the name of a
    task's function. Equal stacks are shown once. The rarest comes first, since the other workers are often
    waiting for that one.

    Up to 16 children of each worker are shown too: its forks, such as a data loader's workers, and any
    Python that a job's command starts without -I, -E or -S.

    \b
    Examples:
      actorrt stacks
      actorrt stacks resnet --address 10.0.0.1:7411
    """
    readings = asyncio.run(_read(target, address, storage))
    has_several = len({worker.cluster for worker, _ in readings}) > 1
    by_heading: dict[str, list[tuple[Found, str]]] = {}
    for worker, text in sorted(readings, key=lambda it: (not it[0].info["run"], it[0].info["run"] or "")):
        heading = "Actors" if worker.info["functions"] is None else "Tasks"
        heading += f" in the {worker.cluster.title}" * has_several
        heading = f"Run {run}" if (run := worker.info["run"]) else heading
        text = without_thread_ids(text)
        by_heading.setdefault(heading, []).append((worker, text if full else shorten(text)))
    sections = [line for heading, alike in by_heading.items() for line in _lines(heading, alike)]
    click.echo("\n".join(map(printable, sections)).rstrip() or "No actor, task, trial or rank is running.")


async def _read(target: str | None, address: str, storage: str | None) -> list[tuple[Found, str]]:
    async with surveying(find_clusters(address)) as survey:
        workers = [worker for worker in await survey.workers() if not worker.info["has_ended"]]
        if target is not None:
            workers = _narrow(target, storage, workers)
        readings = asyncio.Semaphore(_READINGS_MAX)

        async def read(worker: Found) -> tuple[Found, str]:
            async with readings:
                text = await survey.ask(worker.node_id, worker.node_address, m.ReadStacks(worker.info["id"]))
            return worker, text or "Its node does not answer."

        return await asyncio.gather(*map(read, workers))


def _narrow(target: str, storage: str | None, workers: list[Found]) -> list[Found]:
    runs = sorted({run for worker in workers if (run := worker.info["run"])})
    chosen = [run for run in runs if target in (run, os.path.basename(run)) and not storage]
    if not chosen and (actors := actors_called(target, workers)):
        return [it for it in actors if it.info["running"] == target] or actors
    if not chosen:
        known = f"Runs under way: {', '.join(repr(os.path.basename(run)) for run in runs) or 'none'}."
        try:
            folder = find_run(target, storage)
        except ActorrtError:
            raise ActorrtError(
                f"No live run or actor matches {target!r}. {known} {list_actors(workers)}"
            ) from None
        if not (chosen := [run for run in runs if _resolved(run) == _resolved(folder)]):
            raise ActorrtError(
                f"The run in {printable(folder)} has no process here. If it runs on another cluster, give "
                f"that one's --address. {known}"
            )
    return [worker for worker in workers if worker.info["run"] in chosen]


def _resolved(run: str) -> str:
    return run if is_url(run) else os.path.realpath(run)


def _lines(heading: str, stacks: Sequence[tuple[Found, str]]) -> Iterator[str]:
    by_text: dict[tuple[bool, str], list[Found]] = {}
    for worker, text in stacks:
        by_text.setdefault((bool(worker.info["run"] and not worker.info["gang"]), text), []).append(worker)
    several_groups = len({worker.info["gang"] for worker, _ in stacks} - {None}) > 1
    yield from (heading, "")
    for (is_controller, text), workers in sorted(by_text.items(), key=lambda it: (it[0][0], len(it[1]))):
        who = "its controller" if is_controller else listed(_names(workers, several_groups), _NAMES_MAX, "; ")
        hosts = listed(sorted({worker.hostname for worker in workers}), _NAMES_MAX)
        yield f"Stacks of {who} on {hosts}, innermost call first:"
        yield from (f"  {line}".rstrip() for line in text.split("\n"))
        yield ""


def _names(workers: Sequence[Found], several_groups: bool) -> list[str]:
    names = []
    ranks_by_group: dict[str, list[int]] = {}
    task_counts: Counter[str | None] = Counter()
    ranks_by_gang: dict[str, list[int]] = {}
    for worker in workers:
        if (gang := worker.info["gang"]) and not worker.info["role"] and "rank" in worker.info["label"]:
            ranks_by_gang.setdefault(gang, []).append(worker.info["rank"])
        elif worker.info["group"]:
            ranks_by_group.setdefault(f"{worker.kind} group {worker.whole_id}", []).append(
                worker.info["rank"]
            )
        elif worker.info["functions"] is not None:
            task_counts[worker.info["running"]] += 1
        else:
            names.append(worker.info["label"] if gang else worker.title)
    for gang, ranks in ranks_by_gang.items():
        _, kind, key = gang.rsplit("/", 2)
        whose = f"{kind.removesuffix('s')} {key} " if several_groups or kind == "trials" else ""
        names.append(whose + name_ranks(ranks))
    names += [f"{group} {name_ranks(ranks)}" for group, ranks in ranks_by_group.items()]
    for function, count in task_counts.items():
        names.append(f"{count} task(s) of {function}" if function else f"{count} idle task worker(s)")
    return sorted(names)
