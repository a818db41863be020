"""Learn to balance a pole on a cart, with four rollout actors and a learner. It needs only numpy.

One rollout's simulator keeps crashing. That actor is restarted, and only its batch is lost.
"""

import asyncio
import os
import signal

import numpy as np

import actorrt

STEPS_MAX = 200
EPISODES = 32  # In each batch, side by side.
SCALE = np.array([2.4, 1.0, 0.05, 0.5])  # Of the cart's position and speed, and the pole's angle and spin.


def move(states, pushes_right):
    """The cart and pole 20 ms later."""
    _, speed, angle, spin = states.T
    push = (np.where(pushes_right, 10, -10) + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turning = (9.8 * np.sin(angle) - push * np.cos(angle)) / (2 / 3 - np.cos(angle) ** 2 / 22)
    speeding = push - turning * np.cos(angle) / 22
    return states + 0.02 * np.stack([speed, speeding, spin, turning], axis=1)


class Rollout:
    def __init__(self, crashes_after=None):
        self.batches = 0
        self.crashes_after = crashes_after

    def play(self, weights, seed):
        """For each episode, how long the pole stood, and the gradient of its pushes' log-probability."""
        if self.batches == self.crashes_after:
            os.kill(os.getpid(), signal.SIGKILL)
        self.batches += 1

        rng = np.random.default_rng(seed)
        states = rng.uniform(-0.05, 0.05, (EPISODES, 4))
        standing, steps, gradients = np.ones(EPISODES, bool), np.zeros(EPISODES), np.zeros((EPISODES, 4))
        for _ in range(STEPS_MAX):
            seen = states[standing] / SCALE
            chances = (1 + np.tanh(seen @ weights / 2)) / 2
            pushes_right = rng.random(len(seen)) < chances
            gradients[standing] += (pushes_right - chances)[:, None] * seen
            states[standing] = move(states[standing], pushes_right)
            steps += standing
            standing &= (abs(states[:, 0]) < 2.4) & (abs(states[:, 2]) < 0.21)
        return steps, gradients


class Learner:
    def __init__(self):
        self.weights = np.zeros(4)

    def policy(self):
        return self.weights

    def learn(self, batches):
        """One step of REINFORCE. Returns how long the pole stood on average."""
        steps, gradients = map(np.concatenate, zip(*batches, strict=True))
        direction = (steps - steps.mean()) @ gradients
        self.weights += 0.2 * direction / (np.linalg.norm(direction) or 1)
        return steps.mean()


async def collect(rollout, weights, seed):
    try:
        return await rollout.play(weights, seed)
    except actorrt.ActorDied as death:
        print(f"Lost a batch to signal {death.signal}. Restarting: {death.restarting}")
        return None


async def main():
    async with actorrt.init():
        learner = await actorrt.spawn(Learner)
        restartable = actorrt.options(max_restarts=-1)
        rollouts = await asyncio.gather(*(restartable.spawn(Rollout, n) for n in (12, None, None, None)))
        for update in range(31):
            weights = await learner.policy()
            batches = await asyncio.gather(
                *(collect(rollout, weights, (update, n)) for n, rollout in enumerate(rollouts))
            )
            steps = await learner.learn([batch for batch in batches if batch])
            if update % 5 == 0:
                print(f"Update {update}: the pole stands for {steps:.0f} of {STEPS_MAX} steps")


asyncio.run(main())
