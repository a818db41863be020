"""The entry point of a submitted run's batch script. It hosts the run inside its allocation."""

import contextlib
import json
import os
import sys
from typing import Any

from actorrt.engines.base import ClusterRun, EngineError
from actorrt.engines.run_client import run_to_end
from actorrt.engines.run_host import say
from actorrt.engines.slurm import SlurmEngine, log
from actorrt.errors import ActorrtError
from actorrt.wire.auth import tokens


def main(text: str) -> int:
    fields = json.loads(text)
    if restarts := os.environ.get("SLURM_RESTART_COUNT"):
        say(f"Slurm has requeued this job. This is restart {restarts}.")
    try:
        code = _run(fields)
    except (ActorrtError, ValueError, OSError) as error:
        say(str(error))
        code = 1
    with contextlib.suppress(OSError):  # Without this line the submitter only learns of the end later.
        os.write(1, log.last_line(fields["name"], code).encode())
    return code


def _run(fields: dict[str, Any]) -> int:
    options = fields.pop("options")
    try:  # They are for the command alone, so the nodes must not inherit them.
        fields["variables"] = {name: os.environ.pop(name) for name in fields["variables"]}
    except KeyError as missing:
        raise EngineError(
            f"Slurm has not passed the variable {missing} from sbatch to the job. Ask your site to allow it."
        ) from None
    run = ClusterRun.from_fields(fields)
    return run_to_end(SlurmEngine(run.name, options, tokens.load_token(create=True)), run)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
