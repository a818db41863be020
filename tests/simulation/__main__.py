"""`python -m tests.simulation`: run many seeds on all cores, or replay one with a trace."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter

from tests.simulation.invariants import Violation
from tests.simulation.world import World, failure_report


def run_seed(seed):
    world, began_s, failure = World(seed), time.process_time(), None
    try:
        world.run()
    except Violation as violation:
        failure = failure_report(seed, violation)
    totals = {"events": world.events, "simulated": world.clock.now_s, "cpu": time.process_time() - began_s}
    return failure, totals, world.fault_counts


def run_seeds(seeds, processes):
    began_s, failures, totals, faults = time.monotonic(), 0, Counter(), Counter()
    with multiprocessing.Pool(processes) as pool:
        for failure, seed_totals, seed_faults in pool.imap(run_seed, seeds, chunksize=10):
            totals.update(seed_totals)
            faults.update(seed_faults)
            if failure:
                failures += 1
                print(failure, flush=True)
    for kind, count in faults.most_common():
        print(f"{count:>10,}  {kind}")
    print(
        f"{failures} of {len(seeds):,} seeds failed. {totals['events']:,} events and {faults.total():,} "
        f"faults in {totals['simulated']:,.0f} simulated seconds took {time.monotonic() - began_s:.0f} s, "
        f"and {totals['cpu']:.0f} s of CPU."
    )
    return 1 if failures else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print every message, record and fault")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if min(arguments.seeds, arguments.processes) < 1:
        parser.error("--seeds and --processes must be at least 1")
    if arguments.replay is None:
        return run_seeds(range(arguments.first, arguments.first + arguments.seeds), arguments.processes)
    World(arguments.replay, print).run()  # A violation's traceback follows the trace.
    return 0


if __name__ == "__main__":
    sys.exit(main())
