"""A private cluster that has begun to start, before its caller has imported the rest of the client."""

import contextlib
import os
import socket
import sys

from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.node.env import hash_seed, interpreter
from actorrt.wire import sockets


class PrivateStart:
    """Its processes import their code and wait for `start_keeper`. Its head will listen at `address`."""

    def __init__(self) -> None:
        self.address = sockets.new_local_address("head")
        with contextlib.ExitStack() as undo:
            self.listener = undo.enter_context(sockets.listen(self.address))
            self.to_template, template_end = socket.socketpair()
            undo.enter_context(self.to_template)
            ends = self.to_template.fileno(), template_end.fileno()
            # The interpreter is started as a template's is, since it becomes one.
            command = interpreter.command(
                sys.executable, "actorrt.cluster.private_keeper", interpreter.own_flags()
            )
            with template_end:
                self.keeper = KeeperProcess(
                    [self.listener],
                    command=[*command, *map(str, ends)],
                    env={**os.environ, **hash_seed.variables(hash_seed.for_workers, os.environ)},
                    more_fds=ends,
                )
            undo.pop_all()

    def abandon(self) -> None:
        self.to_template.close()
        self.keeper.abandon()
