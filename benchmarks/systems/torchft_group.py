"""One replica group of torchft: `python -m benchmarks.systems.torchft_group GROUP < pickled-function`.

Gradients go to `Manager.allreduce` in flat buckets during the backward pass, because torchft's DDP wrapper
can crash the survivor.
"""

import pickle
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torchft import Manager, ProcessGroupGloo
from torchft.checkpointing import HTTPTransport

from benchmarks.harness.network import require_only_loopback
from benchmarks.systems.base import GROUPS, ReplicaApi, Trainer

_HOST = "127.0.0.1"
_BUCKET_BYTES = 25 * 2**20  # As DDP's.


class _LoopbackTransport(HTTPTransport):
    """The default transport. It gives its peers the host's name, which need not lead to loopback."""

    def address(self) -> str:
        return super().address().replace(f"//{socket.gethostname()}:", f"//{_HOST}:")


class _Bucket:
    """Gradients that share one all-reduce, which starts as soon as the backward pass has made them all."""

    def __init__(self, parameters: list[torch.Tensor], manager: Manager) -> None:
        self._parameters, self._manager = parameters, manager
        sizes = [parameter.numel() for parameter in parameters]
        self._flat = torch.empty(sum(sizes))
        self._pieces = self._flat.split(sizes)
        self._missing = len(parameters)
        for parameter in parameters:
            parameter.register_post_accumulate_grad_hook(self._on_gradient)

    def _on_gradient(self, _: torch.Tensor) -> None:
        self._missing -= 1
        if not self._missing:
            torch.cat([parameter.grad.flatten() for parameter in self._parameters], out=self._flat)
            self._work = self._manager.allreduce(self._flat)

    def finish(self) -> None:
        self._work.wait()
        self._missing = len(self._parameters)
        for parameter, piece in zip(self._parameters, self._pieces, strict=True):
            parameter.grad = piece.view_as(parameter)


def _in_buckets(model: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    bucket = []
    for parameter in reversed(list(model.parameters())):
        if sum(member.nbytes for member in bucket) >= _BUCKET_BYTES:
            yield bucket
            bucket = []
        bucket.append(parameter)
    yield bucket


class _ManagerTrainer(Trainer):
    def __init__(self, group: int, exits: ExitStack, model: Any, optimizer: Any) -> None:
        def load(state: dict[str, Any]) -> None:
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])

        self._group, self._optimizer = group, optimizer
        self._store = torch.distributed.TCPStore(_HOST, 0, is_master=True, wait_for_workers=False)
        self._manager = Manager(
            pg=ProcessGroupGloo(),
            load_state_dict=load,
            state_dict=lambda: {"model": model.state_dict(), "optimizer": optimizer.state_dict()},
            min_replica_size=1,
            replica_id=f"group{group}",
            rank=0,
            world_size=1,
            store_addr=_HOST,
            store_port=self._store.port,
            hostname=_HOST,
            checkpoint_transport=_LoopbackTransport(timeout=timedelta(seconds=60), num_chunks=0),
            init_sync=False,  # The groups begin with the same weights.
        )
        exits.callback(self._manager.shutdown)
        self._buckets = [_Bucket(parameters, self._manager) for parameters in _in_buckets(model)]

    @property
    def step(self) -> int:
        return self._manager.current_step()

    def train(self, compute: Callable[[int, int], None]) -> list[int]:
        manager = self._manager
        manager.start_quorum()
        self._optimizer.zero_grad()
        compute(self.step, self._group)
        for bucket in self._buckets:
            bucket.finish()
        if not manager.should_commit():
            return []
        self._optimizer.step()
        if manager.num_participants() == GROUPS:
            return list(range(GROUPS))
        # A group that takes its state from the other adds nothing to that step.
        return [self._group if manager.is_participating() else 1 - self._group]


def main(group: int) -> None:
    require_only_loopback()
    fit = pickle.load(sys.stdin.buffer)
    with ExitStack() as exits:
        fit(ReplicaApi(group, partial(_ManagerTrainer, group, exits)))


if __name__ == "__main__":
    main(int(sys.argv[1]))
