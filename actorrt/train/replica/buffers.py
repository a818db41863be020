"""A model's buffers, such as batch norm's statistics, which its forward pass changes.

Each part starts from the step's values, and the step ends with the mean of what the parts made of them.
Otherwise they would depend on which parts a rank had computed.
"""

from typing import Any

import torch

from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import Buckets, Tensor, assign, is_fractional, local, precise_type


def _saved_buffers(model: Any) -> dict[str, tuple[Any, str]]:
    """The module and name of each buffer in the model's state. The tensors themselves may be replaced."""
    return {
        f"{path}.{name}".lstrip("."): (module, name)
        for path, module in model.named_modules()
        for name, _ in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    }


def _has_mean(buffer: Tensor) -> bool:
    """Tables of integers, such as quantized weights, may be huge, and their mean would have no meaning."""
    return is_fractional(buffer) or bool(buffer.numel() == 1)


class Buffers:
    def __init__(self, model: Any, device: Any) -> None:
        places = _saved_buffers(model)
        self._device = device
        self._averaged = [
            (module, name) for module, name in places.values() if _has_mean(getattr(module, name))
        ]
        self._constant = {path: place for path, place in places.items() if not _has_mean(getattr(*place))}
        self._stamps: list[tuple[int, int]] = []
        self._starts: list[Tensor] = []
        self._bases: list[Tensor] = []
        self._sums: list[Tensor] = []  # Of the changes that this rank's parts have made.
        self._changes = Buckets([], device)

    def current(self) -> list[Tensor]:
        return [local(module._buffers[name]).data for module, name in self._averaged]

    def begin_step(self) -> None:
        self._stamps = self._stamp_constants()
        if self._averaged:
            self._starts = [buffer.clone() for buffer in self.current()]
            # Changes are summed, not values, so that rounding cannot move a buffer that no part changes.
            self._bases = [s.to(self._device, precise_type(s)).nan_to_num(0, 0, 0) for s in self._starts]
            self._sums = [torch.zeros_like(base) for base in self._bases]

    def end_part(self) -> None:
        """Add up what this part has changed, and undo it."""
        if self._averaged:
            buffers = self.current()
            values = [buffer.to(base) for buffer, base in zip(buffers, self._bases, strict=True)]
            torch._foreach_add_(self._sums, torch._foreach_sub(values, self._bases))
            torch._foreach_copy_(buffers, self._starts)

    def fill(self, parts: int) -> Buckets:
        """This rank's share of the mean change over all `parts`, in buckets that are then to be summed."""
        for path, earlier, stamp in zip(self._constant, self._stamps, self._stamp_constants(), strict=True):
            if stamp != earlier:
                raise TrainError(
                    f"A part changed the buffer {path}, which holds integers, so the parts' values have no "
                    "mean. Change it in before_step, or register it with persistent=False."
                )
        if self._averaged:
            self._changes = Buckets(self._sums, self._device)
            torch._foreach_copy_(self._changes.views, torch._foreach_div(self._sums, parts))
        return self._changes

    def apply(self) -> None:
        for buffer, base, change in zip(self.current(), self._bases, self._changes.views, strict=True):
            assign(buffer, base + change)

    def _stamp_constants(self) -> list[tuple[int, int]]:
        return [(id(buffer := getattr(*place)), buffer._version) for place in self._constant.values()]
