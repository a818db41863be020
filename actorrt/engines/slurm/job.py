"""What the batch script of a submitted run starts: the same run, now inside its allocation."""

import json
import os
import sys

from actorrt.engines.base import ClusterRun
from actorrt.engines.hosting import say
from actorrt.engines.running import see_through
from actorrt.engines.slurm import SlurmEngine
from actorrt.errors import ActorrtError
from actorrt.wire import tls, tokens


def main(text: str) -> int:
    fields = json.loads(text)
    options = fields.pop("options")
    run = ClusterRun.from_fields(fields)
    if restarts := os.environ.get("SLURM_RESTART_COUNT"):
        say(f"Slurm has requeued this job. This is restart {restarts}.")
    try:
        tls.configure_from_environment()
        return see_through(SlurmEngine(run.name, options, tokens.load_token(create=True)), run)
    except (ActorrtError, ValueError, OSError) as error:
        say(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
