"""Uses the installed wheel as a new user would."""

import asyncio
from pathlib import Path

import actorrt
from actorrt import tune


class Counter:
    def __init__(self, start):
        self.n = start

    def add(self, k):
        self.n += k
        return self.n


async def main():
    async with actorrt.init():
        counter = await actorrt.spawn(Counter, 10)
        assert await counter.add(2) == 12
        space = {"x": tune.grid_search([-2, 1, 3])}
        results = await tune.run(lambda config: config["x"] ** 2, space, metric="value", mode="min")
        assert results.best.config == {"x": 1}


package = Path(actorrt.__file__).parent
assert "site-packages" in package.parts
assert (package / "py.typed").exists()
asyncio.run(main())
print("The wheel works.")
