"""A learner group sends weights to a rollout group, and members of both are killed. It needs torch.

The agent must steer a point to the origin, with controls that are wired crosswise. A group that loses a
member is rebuilt, and only that update is done again.
"""

import asyncio
import os
import signal
import tempfile

import torch
from torch import distributed

import actorrt

EPISODES, STEPS, NOISE = 64, 10, 0.3
WIRING = torch.tensor([[0.0, 0.3], [-0.3, 0.0]])


def crash_once(*, rank):
    """Kill this process if it is that rank and has not been restarted. This stands for a real failure."""
    here = actorrt.context()
    if (here.rank, here.generation) == (rank, 0):
        os.kill(os.getpid(), signal.SIGKILL)


class Rollout:
    def play(self, update, weights):
        """Play a batch of episodes. Returns the positions, the actions and the resulting distances."""
        if update == 8:
            crash_once(rank=2)
        position, steps = torch.randn(EPISODES, 2), []
        for _ in range(STEPS):
            action = position @ weights + NOISE * torch.randn(EPISODES, 2)
            moved = position + action @ WIRING
            steps.append((position, action, moved.norm(dim=1)))
            position = moved
        return [torch.stack(column) for column in zip(*steps, strict=True)]


class Learner:
    def __init__(self, checkpoint):
        """Load the weights of the last update, if this is a restart."""
        self.checkpoint = checkpoint
        self.weights = torch.load(checkpoint) if os.path.exists(checkpoint) else torch.zeros(2, 2)

    def policy(self):
        return self.weights

    def learn(self, update, batches):
        """One step of REINFORCE, on the gradients of all ranks. Returns this rank's final distance."""
        positions, actions, distances = (torch.cat(column, dim=1) for column in zip(*batches, strict=True))
        progress = positions.norm(dim=2) - distances
        weights = self.weights.clone().requires_grad_()
        log_chances = -(actions - positions @ weights).square().sum(dim=2) / (2 * NOISE**2)
        ((progress - progress.mean()) * log_chances).mean().backward()
        if update == 16:
            crash_once(rank=1)  # Rank 0 is left in the collective.
        distributed.all_reduce(weights.grad)
        self.weights += 0.1 * weights.grad / weights.grad.norm()
        if actorrt.context().rank == 0:
            torch.save(self.weights, f"{self.checkpoint}.new")
            os.replace(f"{self.checkpoint}.new", self.checkpoint)
        return distances[-1].mean().item()


async def main(folder):
    async with actorrt.init():
        learners, rollouts = await asyncio.gather(
            actorrt.options(backend="torch", max_restarts=3).spawn_group(2, Learner, f"{folder}/weights.pt"),
            actorrt.options(max_restarts=3).spawn_group(4, Rollout),
        )
        update = 0
        while update <= 30:
            try:
                batches = await rollouts.play(update, learners[0].policy())
                distances = await learners.learn(update, actorrt.scatter([batches[:2], batches[2:]]))
            except actorrt.ActorDied as death:
                print(f"Update {update}: lost rank {death.rank} to signal {death.signal}")
                if not death.restarting:
                    raise
                continue
            if update % 5 == 0:
                print(f"Update {update}: the point ends {sum(distances) / len(distances):.2f} from the goal")
            update += 1


with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(main(scratch))
