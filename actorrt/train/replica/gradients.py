"""Copies gradients into buckets, and sends each bucket as soon as the last backward pass has filled it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from actorrt.train.exchange.buckets import Buckets, Tensor, local
from actorrt.train.exchange.peers import Peers
from actorrt.train.replica.gradient_changes import stamp


class GradientBuckets:
    """For one set of peers and parameters. The gradients themselves stay untouched until `apply`."""

    def __init__(self, parameters: Sequence[Tensor], peers: Peers) -> None:
        self.parameters = parameters[::-1]  # Roughly the order in which their gradients come.
        self.buckets = Buckets([local(p) for p in self.parameters], peers.device, is_sharded=True)
        self._peers = peers
        self._scale = 1.0
        self._is_last_part = False
        self._sent: dict[int, object] = {}  # The stamps of the gradients that have been copied.
        # A parameter may get no gradient in a part, or several. The most that it has had is waited for.
        self._expected = [0] * len(parameters)
        self._counts = [0] * len(parameters)
        self._missing: list[int] = []  # How many parameters each bucket still waits for.
        self._bucket_of = {
            index: place for place, indexes in enumerate(self.buckets.members) for index in indexes
        }
        # Freed only when the next step begins, so that their pages are used again and not given back.
        self._replaced: list[Tensor] = []
        self._hooks: list[Any] = []
        if parameters and not peers.is_carried(self.buckets):
            self._hooks = [
                parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, index))
                for index, parameter in enumerate(self.parameters)
            ]

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def begin_step(self, scale: float) -> None:
        self._scale, self._is_last_part, self._replaced = scale, False, []
        self._sent = dict.fromkeys(self._sent, "from a step that was begun and never committed")

    def begin_last_part(self) -> None:
        if self._hooks:
            self._is_last_part = True
            self._expected = list(map(max, self._expected, self._counts))
            self._counts = [0] * len(self._counts)
            self._missing = [sum(self._expected[i] > 0 for i in indexes) for indexes in self.buckets.members]

    def fill(self) -> bool:
        """Fill the buckets that have yet to be sent. Returns False if one was sent before it was complete."""
        self._is_last_part = False
        sent, self._sent = self._sent, {}
        for indexes in self.buckets.members[self.buckets.started :]:
            self._copy(indexes)
        return all(stamp(self.parameters[index]) == then for index, then in sent.items())

    def used(self) -> list[float]:
        return [parameter.grad is not None for parameter in self.parameters]

    def apply(self, used: Sequence[float]) -> None:
        """Set the gradients to the summed buckets. A parameter that no rank has used keeps none."""
        if self._peers.device.type == "cpu":
            self._replaced = [parameter.grad for parameter in self.parameters]
        for parameter, view, is_used in zip(self.parameters, self.buckets.views, used, strict=True):
            if not is_used:
                continue
            if local(parameter) is parameter and parameter.device == view.device:
                parameter.grad = view
            else:
                if parameter.grad is None:
                    parameter.grad = torch.empty_like(parameter)
                local(parameter.grad).copy_(view)

    def _on_gradient(self, index: int, _: Tensor) -> None:
        if not self._is_last_part:
            return
        self._counts[index] += 1
        if self._counts[index] == self._expected[index]:
            self._missing[self._bucket_of[index]] -= 1
            buckets = self.buckets
            while buckets.started < len(self._missing) and not self._missing[buckets.started]:
                indexes = buckets.members[buckets.started]
                self._copy(indexes)
                self._sent.update((index, stamp(self.parameters[index])) for index in indexes)
                self._peers.start_next(buckets)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _copy(self, indexes: list[int]) -> None:
        for index in indexes:
            gradient, view = self.parameters[index].grad, self.buckets.views[index]
            if gradient is None:
                view.zero_()
            elif gradient.is_sparse:
                raise TypeError("Replica cannot sum sparse gradients. Make the embedding with sparse=False.")
            else:
                torch.mul(local(gradient).to(view.device), self._scale, out=view)
