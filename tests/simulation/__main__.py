"""`python -m tests.simulation`: run many seeds on all cores, or replay one with a trace."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from functools import partial

from tests.simulation.bugs import BUGS, planted
from tests.simulation.invariants import Violation
from tests.simulation.world import KINDS, World

_PROGRESS_SEEDS = 500


def run_seed(seed, bug=None, only=None):
    """Returns what to say of its failure or None, its figures, and its faults."""
    world, began_s, failure = World(seed, only=only), time.process_time(), None
    try:
        with planted(bug):
            world.run()
    except Violation as violation:
        replay = f"--replay {seed}" + (f" --plant {bug}" if bug else "") + (f" --only {only}" if only else "")
        failure = f'Seed {seed} broke "{violation}". Replay it with: make simulate ARGS="{replay}"'
    totals = {"events": world.events, "simulated": world.clock.now_s, "cpu": time.process_time() - began_s}
    return failure, totals, world.fault_counts


def run_seeds(seeds, processes, bug, only):
    began_s, failures, totals, faults = time.monotonic(), 0, Counter(), Counter()
    with multiprocessing.Pool(processes) as pool:
        results = pool.imap(partial(run_seed, bug=bug, only=only), seeds, chunksize=10)
        for count, (failure, seed_totals, seed_faults) in enumerate(results, 1):
            totals.update(seed_totals)
            faults.update(seed_faults)
            if failure:
                failures += 1
                print(failure, flush=True)
            if count % _PROGRESS_SEEDS == 0 or count == len(seeds):
                print(
                    f"{failures} of {count:,} seeds failed. {totals['events']:,} events and "
                    f"{faults.total():,} faults in {totals['simulated']:,.0f} simulated seconds took "
                    f"{time.monotonic() - began_s:.0f} s, and {totals['cpu']:.0f} s of CPU.",
                    flush=True,
                )
    for kind, count in faults.most_common():
        print(f"{count:>10,}  {kind}")
    return 1 if failures else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print every message, record and fault")
    parser.add_argument("--plant", choices=BUGS, help="put this bug into the real code")
    parser.add_argument("--only", choices=KINDS, help="give every seed this kind of run")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if min(arguments.seeds, arguments.processes) < 1:
        parser.error("--seeds and --processes must be at least 1")
    if arguments.replay is None:
        seeds = range(arguments.first, arguments.first + arguments.seeds)
        return run_seeds(seeds, arguments.processes, arguments.plant, arguments.only)
    with planted(arguments.plant):
        # A violation's traceback follows the trace.
        World(arguments.replay, print, only=arguments.only).run()
    return 0


if __name__ == "__main__":
    sys.exit(main())
