"""Actors that many tests use. Workers import this module, so it stays light."""

import asyncio
import os
import time

import actorrt


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.005)


class Plain:
    def __init__(self, start=0):
        self.n = start

    def add(self, k=1):
        self.n += k
        return self.n

    def echo(self, value):
        return value

    def pid(self):
        return os.getpid()

    def run(self, function, *args):
        return function(*args)

    def apply(self, function, *args):
        return function(self, *args)

    def hold(self, gate):
        """Say that it has begun, then block the whole process until the gate exists."""
        with open(f"{gate}.count", "a") as file:
            file.write("x")
        open(f"{gate}.reached", "w").close()
        wait_for_file(gate)
        return os.getpid()


class Mixed(Plain):
    async def run_async(self, function, *args):
        return await function(*args)

    async def forever(self):
        self.n += 1
        try:
            await asyncio.Event().wait()
        finally:
            self.n -= 1

    async def create(self, **options):
        return await actorrt.options(**options).spawn(Mixed)
