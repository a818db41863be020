"""torchrun's command line. It is argparse's, since scripts rely on its abbreviations and its remainder."""

import argparse
import os
import re
from typing import Any, NoReturn

from actorrt.launch.errors import LaunchError

_EPILOG = """\
Run this command once on each host. That process is the host's agent. It exits with 0 if the
launch finished, with 2 for wrong usage, and otherwise with 1.

Keys of --rdzv-conf, with their defaults:
  join_timeout=600          Seconds to wait for the rendezvous, or for MIN agents.
  timeout=900               The same, for the static backend.
  last_call_timeout=5       Seconds that the first start waits for more than MIN agents.
  read_timeout=60           Seconds to look for a new head after losing one.
  keep_alive_interval=5     An agent is dead if it is silent for this many seconds,
  keep_alive_max_attempt=3  multiplied by this number.
  is_host                   For c10d: whether this agent runs the head.
  protocol=http, ca_cert, ssl_cert, ssl_cert_key, etcd_prefix
                            For etcd.

Each flag can be spelt with underscores, or set as a variable such as PET_NPROC_PER_NODE.

Examples:
  actorrt launch --nproc-per-node 4 train.py --lr 0.1
  actorrt launch --nnodes 2:4 --max-restarts 3 --rdzv-backend c10d --rdzv-endpoint node1:29400 train.py
"""
_IGNORED = "Accepted for compatibility with torchrun, and ignored."

# Name, default and help. A default of False makes a switch.
_FLAGS: list[tuple[str, Any, str]] = [
    ("nnodes", "1:1", "The number of hosts: N, or MIN:MAX for an elastic launch. Default: 1."),
    ("nproc-per-node", "1", "Workers on this host: a number, cpu, gpu or auto. Default: 1."),
    ("max-restarts", 0, "How many failures to retry, in the whole launch. Default: 0."),
    ("standalone", False, "Run on this host alone, with no rendezvous."),
    ("rdzv-backend", "static", "How agents find each other: static (default), c10d, etcd or actorrt."),
    ("rdzv-endpoint", "", "HOST:PORT of the first agent, of etcd, or of an actorrt cluster."),
    ("rdzv-id", "none", "The launch's id. Give all its agents the same one."),
    ("rdzv-conf", "", "Rendezvous settings as KEY=VALUE,KEY=VALUE. The keys are listed below."),
    ("node-rank", 0, "For the static backend: this agent's rank, from 0."),
    ("master-addr", "127.0.0.1", "For the static backend: the host of agent 0."),
    ("master-port", "", "For the static backend: the port of agent 0. Default: 29500."),
    ("local-addr", "", "The address at which other hosts reach this one."),
    ("role", "default", "The workers' ROLE_NAME."),
    ("module", False, "Run the script as `python -m` would."),
    ("no-python", False, "Run the script as an executable, and not with Python."),
    ("run-path", False, "Run the script in Python, whatever --no-python and PYTHON_EXEC say."),
    ("virtual-local-rank", False, "Each worker has LOCAL_RANK=0, and sees only its own GPU."),
    ("log-dir", "", "Where logs and error files go. Default: a temporary folder."),
    ("redirects", "0", "Send output to files: 1 stdout, 2 stderr, 3 both, or by local rank, as in 0:1,1:2."),
    ("tee", "0", "Like --redirects, but also show the output on the console."),
    ("local-ranks-filter", "", "Show the output of only these local ranks, as in 0,1."),
    ("duplicate-stdout-filters", "", "Copy teed lines with any of these words to filtered_stdout.log."),
    ("duplicate-stderr-filters", "", "Copy teed lines with any of these words to filtered_stderr.log."),
    (
        "signals-to-handle",
        "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        "Signals that end the agent, after it has passed them on to its workers.",
    ),
    ("shutdown-timeout", "", "Seconds that workers have to exit after a signal. Default: 30."),
    (
        "progress-timeout",
        "",
        "Fail workers that make no progress for this many seconds. `auto` learns the limit.",
    ),
    ("run-name", "", "Name the run. A later launch with this name resumes from its last checkpoint."),
    ("storage", "", "The folder or URL that holds runs. Default: $ACTORRT_HOME/runs."),
    ("monitor-interval", "", _IGNORED),
    ("start-method", "", _IGNORED),
    ("event-log-handler", "", _IGNORED),
    ("logs-specs", "", "Only `default` is supported."),
    ("numa-binding", "", "Not supported."),
]
_SHORT = {"module": ["-m"], "redirects": ["-r"], "tee": ["-t"]}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def parse_flags(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="actorrt launch",
        usage="%(prog)s [flags] script [its arguments]",
        description="Run a script on many ranks, as torchrun does, and restart them quickly when one fails.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for name, default, meaning in _FLAGS:
        dest = name.replace("-", "_")
        given = os.environ.get(variable := f"PET_{dest.upper()}")
        options: dict[str, Any] = {"dest": dest, "default": default if given is None else given}
        if default is False:
            if given not in (None, "", "0", "1"):
                raise LaunchError(f"{variable} must be 0 or 1, not {given!r}.")
            options.update(action="store_true", default=given == "1")
        else:
            options.update(type=type(default), metavar="X")
        parser.add_argument(*_SHORT.get(name, ()), f"--{name}", help=meaning, **options)
        if dest != name:
            parser.add_argument(f"--{dest}", help=argparse.SUPPRESS, **options)
    parser.add_argument("script", help=argparse.SUPPRESS)
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, default=[], help=argparse.SUPPRESS
    ).required = False
    # argparse would look for its abbreviations among the script's arguments too.
    end = _script_end(words)
    flags = parser.parse_args(words[:end])
    if words[end:]:
        flags.arguments = [*flags.arguments, *words[end:]]
    return flags


def _script_end(words: list[str]) -> int:
    """The index after the first word that is neither a flag nor a flag's value."""
    for index, word in enumerate(words):
        if not word.startswith("-") and not (index and _takes_value(words[index - 1])):
            return index + 1
    return len(words)


def _takes_value(word: str) -> bool:
    if not word.startswith("--"):
        return bool(re.fullmatch("-m*[rt]", word))
    switches = (f"--{name}" for name, default, _ in _FLAGS if default is False)
    return "=" not in word and not any(switch.startswith(word.replace("_", "-")) for switch in switches)
