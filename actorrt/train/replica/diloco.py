"""DiLoCo: groups train apart for a while, and an optimizer then takes their mean change as a gradient."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from actorrt.train.exchange.buckets import Tensor, assign, local
from actorrt.train.exchange.peers import Interrupted, Peers
from actorrt.train.optimizer_settings import parameters_of
from actorrt.train.replica import membership
from actorrt.train.replica.shares import share_out
from actorrt.train.replica.state import TrainingState
from actorrt.train.replica.stepper import Stepper


class OuterStep:
    def __init__(self, parameters: Sequence[Tensor], optimizer: Any) -> None:
        """`parameters` are those that the inner optimizers may change."""
        if optimizer is None:  # The settings of the DiLoCo paper.
            optimizer = torch.optim.SGD(parameters, lr=0.7, momentum=0.9, nesterov=True)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(
                "outer_optimizer must be an optimizer of the model's parameters, such as "
                "torch.optim.SGD(model.parameters(), lr=0.7, momentum=0.9, nesterov=True)."
            )
        known = set(map(id, parameters_of([optimizer])))
        if any(id(parameter) not in known for parameter in parameters if parameter.requires_grad):
            raise ValueError("outer_optimizer must have every parameter that the optimizer trains.")
        self.optimizer = optimizer
        self._parameters = parameters
        self._start: dict[int, Tensor] = {}  # By index: the values after the last outer step.

    def state_dict(self) -> dict[str, Any]:
        self.note_trained()
        return {"optimizer": self.optimizer.state_dict(), "start": self._start}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """With None, as from a checkpoint of a run without DiLoCo, the present values are the start."""
        self._start = {}
        if state is not None:
            self.optimizer.load_state_dict(state["optimizer"])
            self._start = {i: start.to(self._parameters[i].device) for i, start in state["start"].items()}

    def note_trained(self) -> None:
        """Keep the value of each parameter before the inner optimizer first changes it."""
        for index, parameter in enumerate(self._parameters):
            if parameter.requires_grad and index not in self._start:
                self._start[index] = parameter.detach().clone()

    def trained(self) -> list[Tensor]:
        """This rank's values, or its shards of them."""
        return [local(self._parameters[index]).data for index in sorted(self._start)]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def take(self, means: Sequence[Tensor]) -> None:
        """Step from the start, given the groups' mean of each of `trained`."""
        for parameter in self._parameters:
            parameter.grad = None
        for index, mean in zip(sorted(self._start), means, strict=True):
            parameter, start = self._parameters[index], local(self._start[index])
            parameter.grad = torch.empty_like(parameter)
            assign(local(parameter.grad), start - mean.to(start.device))
            local(parameter).copy_(start)
        self.optimizer.step()
        for index, start in self._start.items():
            local(start).copy_(local(self._parameters[index]))
            self._parameters[index].grad = None  # Or another optimizer might take it for its own.


class DilocoStepper(Stepper):
    """A step's mean is over one replica group. The groups meet after every `sync_every` steps."""

    def __init__(self, state: TrainingState, seed: int, sync_every: int, outer_optimizer: Any) -> None:
        super().__init__(state, seed)
        self._sync_every = sync_every
        self._outer = state.outer = OuterStep(state.optimized(), outer_optimizer)
        self._groups: Any = None  # The peers of the latest quorum.
        self._has_just_met = True
        self._group_parts = 0  # Those that this group has computed since the groups met.
        self._step_parts = 0

    def _meet_peers(self) -> Peers:
        peers = membership.own_group(self._shards, self._mesh)
        if self._client is None:
            membership.start_together(peers, self._state, self._mesh)
        else:
            self._groups = membership.join_quorum(self._client, self._state, self._shards, self._mesh)
        return peers

    def _begin_step(self, count: int) -> range:
        parts = range(count)
        if self._client is not None:
            if self._state.step % self._sync_every == 0 and not self._has_just_met:
                self._groups = membership.join_quorum(self._client, self._state, self._shards, self._mesh)
                self._has_just_met = True
            quorum, width = self._groups.quorum, self._lockstep
            turns = share_out(count // width, tuple(1 / size for size in quorum.sizes))[quorum.own]
            parts = range(turns.start * width, turns.stop * width)
        self._outer.note_trained()
        self._step_parts = len(parts)
        return parts

    def _end_step(self) -> None:
        super()._end_step()
        self._has_just_met = False
        self._group_parts += self._step_parts
        if self._state.step % self._sync_every == 0:
            trained, buffers = self._outer.trained(), self._buffers.current()
            means = self._mean_of_groups([*trained, *buffers])
            for buffer, mean in zip(buffers, means[len(trained) :], strict=True):
                if mean is not buffer:
                    assign(buffer, mean)
            self._outer.take(means[: len(trained)])
            self._group_parts = 0

    def _mean_of_groups(self, tensors: list[Tensor]) -> Sequence[Tensor]:
        """If a group is lost meanwhile, the others take the mean without it."""
        while self._client is not None:
            peers = self._groups = self._client.convene(self._state.step, tensors, admits=False)
            with contextlib.suppress(Interrupted):
                means: Sequence[Tensor] = peers.weighted_mean(tensors, self._group_parts)
                return means
        return tensors
