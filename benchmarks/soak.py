"""`make soak`: whether a head and a daemon stay the same size while actors come and go."""

import argparse
import asyncio
import contextlib
import itertools
import os
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

import actorrt
from actorrt.head.server import COMPACT_BYTES_MIN
from actorrt.storage.journal.segments import segment_numbers
from actorrt.testing import Cluster
from benchmarks.usercode.mortal import Mortal
from benchmarks.workloads.checks import require, require_equal

SAMPLES = 20
WARM_SAMPLES = 4  # The head's memory of the dead fills up, and the first compaction takes its buffers.
GROWTH_BYTES_MAX = 2_000_000
JOURNAL_BYTES_MAX = COMPACT_BYTES_MIN + (1 << 20)
_AT_ONCE = 16
_SETTLE_S_MAX = 10.0
_VISITOR = "import actorrt as a; a.block(a.init()); a.block(a.spawn(dict))"


class Footprint(NamedTuple):
    rss_bytes: int
    descriptors: int


class Sample(NamedTuple):
    lives: int
    footprints: dict[str, Footprint]
    journal_bytes: int
    compactions: int

    def __str__(self) -> str:
        sizes = [
            f"{name} {rss / 1e6:.2f} MB, {fds} descriptors" for name, (rss, fds) in self.footprints.items()
        ]
        journal = f"journal {self.journal_bytes / 1e6:.1f} MB, {self.compactions} compactions"
        return f"{self.lives:7,} lives: " + "; ".join([*sizes, journal])


async def _live(number: int, ballast: bytes) -> int:
    """One actor, from its spawn to its end. Returns how many processes lived for it."""
    kind = number % 20
    async with contextlib.AsyncExitStack() as stack:
        options = {"num_cpus": 0.5, "num_gpus": 0.25} if number % 2 else {}
        if kind == 0:
            options["placement_group"] = await stack.enter_async_context(
                actorrt.placement_group([{"CPU": 1}])
            )
        name = f"mortal {number}" if number % 3 else None
        actor = await actorrt.options(name=name, max_restarts=1, **options).spawn(Mortal, ballast)
        pids = [await actor.pid()]
        if kind == 1:
            with contextlib.suppress(actorrt.ActorDied):
                await actor.crash()
            pids.append(await actor.pid())
        elif kind == 2:
            pids.append(await actor.beget())
        elif kind == 3:
            await actor.speak()
        await actorrt.kill(actor)
    require_equal("distinct processes", len(set(pids)), len(pids))
    return len(pids)


async def _churn(numbers: Iterator[int], lives_min: int, ballast: bytes) -> int:
    lives = 0

    async def one_after_another() -> None:
        nonlocal lives
        while lives < lives_min:
            lived = await _live(next(numbers), ballast)
            lives += lived

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(one_after_another())
    return lives


async def _visit() -> None:
    """Another program, which leaves its actor for the cluster to clean up."""
    visitor = await asyncio.create_subprocess_exec(sys.executable, "-c", _VISITOR)
    require_equal("the visitor's exit code", await visitor.wait(), 0)


async def _footprint(process: psutil.Process, descriptors_max: int | None) -> Footprint:
    """What has just ended may take a moment to be closed."""
    deadline = time.monotonic() + _SETTLE_S_MAX
    while descriptors_max and process.num_fds() > descriptors_max and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return Footprint(process.memory_info().rss, process.num_fds())


async def soak(lives: int, samples: int = SAMPLES, ballast: bytes = b"") -> AsyncIterator[Sample]:
    async with Cluster() as cluster:
        node = await cluster.add_node(num_cpus=_AT_ONCE, num_gpus=2)
        [head] = [p for p in psutil.Process().children(recursive=True) if p.name() == "actorrt-head"]
        processes = {"head": head, "daemon": psutil.Process(node.pid)}
        journal = Path(os.environ["ACTORRT_HOME"], "head", "journal")
        first_segment = max(segment_numbers(os.listdir(journal)))
        numbers, lived, descriptors = itertools.count(), 0, dict[str, int]()
        async with actorrt.init():
            for index in range(1, samples + 1):
                await _visit()
                lived += await _churn(numbers, lives * index // samples - lived, ballast)
                footprints = {
                    name: await _footprint(it, descriptors.get(name)) for name, it in processes.items()
                }
                descriptors = descriptors or {name: it.descriptors for name, it in footprints.items()}
                size_bytes = sum(path.stat().st_size for path in journal.iterdir())
                compactions = max(segment_numbers(os.listdir(journal))) - first_segment
                yield Sample(lived, footprints, size_bytes, compactions)


def judge(samples: Sequence[Sample], warm_samples: int = WARM_SAMPLES) -> None:
    warm, later = samples[:warm_samples], samples[warm_samples:]
    for name, first in samples[0].footprints.items():
        peak_bytes = max(sample.footprints[name].rss_bytes for sample in later)
        growth_bytes = peak_bytes - max(sample.footprints[name].rss_bytes for sample in warm)
        require(growth_bytes <= GROWTH_BYTES_MAX, f"the {name} grew by {growth_bytes / 1e6:.1f} MB")
        gained = max(sample.footprints[name].descriptors for sample in later) - first.descriptors
        require(gained <= 0, f"the {name} gained {gained} descriptors")
    require(samples[-1].compactions > 0, "the journal was never compacted")
    journal_bytes = max(sample.journal_bytes for sample in samples)
    require(journal_bytes <= JOURNAL_BYTES_MAX, f"the journal reached {journal_bytes / 1e6:.1f} MB")


async def _main(lives: int) -> None:
    samples = []
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # The actors' chatter.
        async for sample in soak(lives):
            samples.append(sample)
            print(sample, file=sys.__stdout__, flush=True)
    judge(samples)
    print("Memory and descriptors stayed flat, and the journal bounded.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--lives", type=int, default=100_000)
    asyncio.run(_main(parser.parse_args().lives))
