"""Flat tensors that hold copies of many, so that few all-reduces sum them."""

import ctypes
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

Tensor = Any

# The first bucket is small, so that the network has work early in the backward pass.
_FIRST_BYTES = 1 << 20
_BUCKET_BYTES = 25 << 20


def local(tensor: Tensor) -> Tensor:
    """This rank's shard of a DTensor, or else the tensor itself."""
    return getattr(tensor, "_local_tensor", tensor)


def device_of(tensors: Iterable[Tensor]) -> Any:
    """The device on which to sum these: a GPU, if any of them is on one."""
    return next((tensor.device for tensor in tensors if tensor.is_cuda), torch.device("cpu"))


def layout_of(tensors: Sequence[Tensor]) -> str:
    """Words that differ between ranks whose tensors cannot be summed."""
    shapes = zlib.crc32(repr([(tensor.shape, tensor.dtype) for tensor in tensors]).encode())
    return f"{len(tensors)} with {sum(t.numel() for t in tensors)} values, shapes and types {shapes:08x}"


def as_bytes(tensor: Tensor) -> bytes:
    """The values of a contiguous tensor on the CPU."""
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def own_type(tensor: Tensor) -> Any:
    return tensor.dtype


def is_fractional(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def precise_type(tensor: Tensor) -> Any:
    """A type in which to take a mean. Half precision would lose too much, and integers cannot be weighted."""
    return torch.promote_types(tensor.dtype, torch.float32) if is_fractional(tensor) else torch.float64


def assign(tensor: Tensor, mean: Tensor) -> None:
    """Copy a mean that was taken in `precise_type` back."""
    tensor.data.copy_(mean if is_fractional(tensor) else mean.round())


class Buckets:
    """Has a view for each of the tensors, with its shape and strides. They start with no defined values."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        device: Any,
        type_of: Callable[[Tensor], Any] = own_type,
        *,
        is_sharded: bool = False,
    ) -> None:
        self.is_sharded = is_sharded  # Whether it is summed only with the ranks that have the same shards.
        self.members = group_into_buckets(tensors, type_of)  # Each bucket's indexes in `tensors`.
        self.flats: list[Tensor] = []  # Of real numbers.
        self.views: list[Tensor] = [None] * len(tensors)
        self.started = 0  # How many have been sent in this exchange.
        for indexes in self.members:
            sizes = [tensors[index].numel() for index in indexes]
            flat = torch.empty(sum(sizes), dtype=type_of(tensors[indexes[0]]), device=device)
            self.flats.append(torch.view_as_real(flat).view(-1) if flat.is_complex() else flat)
            for index, values in zip(indexes, flat.split(sizes), strict=True):
                like = torch.empty_like(tensors[index], device="meta")
                self.views[index] = values.as_strided(like.shape, like.stride())
        self.bytes: int = sum(flat.nbytes for flat in self.flats)


def group_into_buckets(
    tensors: Sequence[Tensor], type_of: Callable[[Tensor], Any] = own_type
) -> list[list[int]]:
    """The indexes of the tensors in each bucket. A bucket has one type."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for index, tensor in enumerate(tensors):
        kind = type_of(tensor)
        indexes, size = filling.pop(kind, ([], 0))
        indexes.append(index)
        size += tensor.numel() * kind.itemsize
        if size >= (_BUCKET_BYTES if buckets else _FIRST_BYTES):
            buckets.append(indexes)
        else:
            filling[kind] = indexes, size
    return buckets + [indexes for indexes, _ in filling.values()]
