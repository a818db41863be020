"""A private cluster that has begun to start, before its caller has imported the rest of the client."""

import contextlib
import os
import socket
import sys

from actorrt._util import descriptors
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.node.env import hash_seed, interpreter
from actorrt.wire import sockets


class PrivateStart:
    """Its processes import their code and wait for `start_keeper`. Its head will listen at `address`."""

    def __init__(self, *, has_guess: bool = False) -> None:
        """With `has_guess` it has a second template, for which `guess` must be called."""
        self.address = sockets.new_local_address("head")
        self.guessed: tuple[bytes, list[str]] | None = None
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as passed_on:
            self.listener = undo.enter_context(sockets.listen(self.address))
            ends = [passed_on.enter_context(it) for _ in range(1 + has_guess) for it in socket.socketpair()]
            self._to_guess = undo.enter_context(ends[2].dup()) if has_guess else None
            fds = [end.fileno() for end in ends]
            # The interpreter is started as a template's is, since it becomes one.
            flags = interpreter.own_flags()
            command = interpreter.command(sys.executable, "actorrt.cluster.private_keeper", flags)
            self.keeper = KeeperProcess(
                [self.listener],
                command=[*command, *map(str, fds)],
                env={**os.environ, **hash_seed.variables(hash_seed.for_workers, os.environ)},
                more_fds=fds,
            )
            undo.pop_all()

    def guess(self, packed_profile: bytes, modules: list[str]) -> None:
        """Configure the second template for workers with no GPU, and have it import the modules."""
        from actorrt.node import protocol
        from actorrt.node.env import guesses
        from actorrt.resources.gpus import MASK
        from actorrt.wire.codec import encode
        from actorrt.wire.frames import batch_frame, pack, unpack

        profile = unpack(packed_profile)
        env = profile["env"] = {**profile["env"], MASK: ""}
        config = protocol.Configure(
            True, profile["argv"], profile["cwd"], profile["path"], descriptors.limit(), env
        )
        assert self._to_guess is not None
        with self._to_guess as line, contextlib.suppress(OSError):  # The daemon will see that it has died.
            for message in (config, protocol.Preload(guesses.KIND, modules)):
                line.sendall(batch_frame(pack(encode(message)), 1), socket.MSG_NOSIGNAL)
        self.guessed = pack(profile), modules

    def abandon(self) -> None:
        if self._to_guess:
            self._to_guess.close()
        self.keeper.abandon()

    def close_in_fork(self) -> None:
        self.keeper.close_sockets()
        self.keeper.let_go()
