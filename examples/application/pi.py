"""Both roles of app.yaml. They find each other through an actor that is named after the job."""

import argparse
import asyncio
import random

import actorrt

DARTS = 200_000


class Tally:
    def __init__(self):
        self.hits = {}

    def add(self, seed, hits):
        self.hits[seed] = hits  # By seed, so that a sampler that is retried counts once.

    def read(self):
        return list(self.hits.values())


async def sample(name, seed):
    rng = random.Random(seed)
    hits = sum(rng.random() ** 2 + rng.random() ** 2 < 1 for _ in range(DARTS))
    print(f"{hits} of {DARTS} darts hit")
    while True:
        try:
            tally = await actorrt.get_actor(name)
            break
        except ValueError:  # The reporter has yet to start it.
            await asyncio.sleep(0.05)
    await tally.add(seed, hits)


async def report(name, samplers):
    tally = await actorrt.options(name=name).spawn(Tally)
    while len(hits := await tally.read()) < samplers:
        await asyncio.sleep(0.05)
    print(f"pi is about {4 * sum(hits) / (samplers * DARTS):.2f}")


async def main(args):
    async with actorrt.init():  # Joins the job's cluster, through ACTORRT_ADDRESS.
        if args.role == "sample":
            await sample(args.app_id, args.seed)
        else:
            await report(args.app_id, args.samplers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("role", choices=["sample", "report"])
    parser.add_argument("app_id")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samplers", type=int, default=1)
    asyncio.run(main(parser.parse_args()))
