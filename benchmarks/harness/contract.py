"""What the harness, the sandbox's first process and the measured program agree on."""

CORES = 2
STARTED_AT_VARIABLE = "BENCHMARK_STARTED_AT"
"""Holds `time.monotonic()` from just before the measured interpreter was started."""
TURNS_VARIABLE = "BENCHMARK_TURNS"
"""For two programs that take turns: the descriptor of a socket between them. A byte on it gives a turn."""

# Both are written to the measurement's scratch folder.
FIGURE_FILE = "figure"
RUN_TIME_FILE = "run_time"

HUNG = "hung"
"""Returned in place of a time, by a workload that gave up waiting."""

TIMED_OUT_EXIT_CODE = 124
