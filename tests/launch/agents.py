"""Running agents as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

from actorrt.gang.rank.ports import claim_port
from tests.support import descendants, is_gone, wait_until

LAUNCH = [sys.executable, "-m", "actorrt", "launch"]

# Each worker leaves a file with what it saw, and then does as the files beside it say.
OBEDIENT = """
    import json, os, pathlib, sys, time
    import actorrt

    generation, rank = actorrt.context().generation, os.environ["RANK"]
    draft = pathlib.Path(f".{os.getpid()}")
    draft.write_text(json.dumps({**os.environ, "pid": os.getpid(), "argv": sys.argv[1:]}))
    draft.rename(f"seen-{generation}-{rank}")
    while not os.path.exists("finish"):
        if os.path.exists(f"fail-{generation}-{rank}"):
            raise ValueError(f"boom {generation}")
        time.sleep(0.005)
"""


def write_script(folder, source, name="train.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return name


def launch(folder, *words, env=None, command=LAUNCH, **options):
    result = subprocess.run(
        [*command, *map(str, words)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )
    assert "actorrt/launch/" not in result.stderr, result.stderr
    return result


def c10d(nnodes, *more):
    flags = f"--nnodes {nnodes} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{claim_port()} --rdzv-id job"
    return [*flags.split(), *more]


def names(world):
    return [seen["argv"][0] for seen in world]


class Agents(contextlib.AbstractContextManager):
    def __init__(self, folder, *flags, command=LAUNCH):
        self.folder, self.flags, self.command, self.started = folder, flags, command, []

    def start(self, *words, env=None, prefix=()):
        log = self.folder / f"agent-{len(self.started)}.log"
        with log.open("w") as file:
            agent = subprocess.Popen(
                [*prefix, *self.command, *map(str, [*self.flags, *words])],
                cwd=self.folder,
                stdout=file,
                stderr=file,
                env={**os.environ, **(env or {})},
            )
        agent.output = log.read_text
        self.started.append(agent)
        return agent

    def world(self, generation):
        """What each rank of that generation saw, once all have started."""

        def seen(rank):
            return json.loads(wait_until(lambda: self._read(f"seen-{generation}-{rank}"), timeout=60))

        return [seen(rank) for rank in range(int(seen(0)["WORLD_SIZE"]))]

    def finish(self, *agents):
        (self.folder / "finish").touch()
        assert [agent.wait(30) for agent in agents] == [0] * len(agents)

    def _read(self, name):
        return (self.folder / name).exists() and (self.folder / name).read_text()

    def __exit__(self, *exc_info):
        for agent in self.started:
            if agent.poll() is None:
                family = descendants(agent.pid)
                agent.kill()
                agent.wait()
                wait_until(lambda family=family: all(map(is_gone, family)))
            print(f"--- agent {agent.pid}: {agent.returncode}\n{agent.output()}")
