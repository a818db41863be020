"""The user's program: one call of `train.run`, which no fault may make fail."""

import json
import sys
from pathlib import Path

import actorrt
from actorrt import train
from actorrt.node import stack_dumps
from tests.chaos.proof.training import fit


async def main(folder, plant, fsdp, progress_timeout):
    async with actorrt.init():
        await train.run(
            fit,
            {"folder": Path(folder), "plant": plant, "fsdp": fsdp},
            num_workers=2 if fsdp else (1, 3),
            replica_groups=3,
            resources={"seat": 1},
            backend="torch",
            max_failures=-1,
            progress_timeout=progress_timeout,
            checkpoints=actorrt.CheckpointConfig(2),
            name="gpt",
            storage=folder,
            progress=False,
        )


if __name__ == "__main__":
    stack_dumps.install_handler()
    actorrt.block(main(sys.argv[1], **json.loads(sys.argv[2])))
