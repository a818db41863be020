"""A DTensor as plain data: a rank's shard, with its place in the whole. It loads on any number of ranks.

torch.distributed.checkpoint is not used, because its save is a collective of live ranks, and a state is
written to storage later, when they may have died.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import distributed

Shard = dict[str, Any]
Runs = list[tuple[int, int]]  # Of indexes along one dimension: each a start and a stop.


def describe(tensor: Any) -> Shard:
    mesh, root = tensor.device_mesh, tensor.device_mesh._get_root_mesh()
    if any(placement.is_partial() for placement in tensor.placements):
        raise TypeError("The state has a DTensor that is not yet reduced. Call redistribute() on it first.")
    placements = [
        None if it.is_replicate() else (it.dim, getattr(it, "split_factor", 1)) for it in tensor.placements
    ]
    return {
        "local_shard": tensor.detach().to_local(),
        "whole_shape": tuple(tensor.shape),
        "indexes": _indexes(tensor.shape, placements, mesh),
        "placements": placements,
        "mesh": (root.device_type, root.mesh.tolist(), root.mesh_dim_names, mesh.mesh_dim_names),
        "saved_by": (distributed.get_rank(), distributed.get_world_size()),
    }


def is_in_place(shard: Shard) -> bool:
    """Whether this process needs no other rank's shard."""
    return _has_group() and shard["saved_by"] == (distributed.get_rank(), distributed.get_world_size())


def restore(own: Shard, everyones: Sequence[Shard]) -> Any:
    """A DTensor in a process that has a process group, and otherwise the whole tensor."""
    mesh = _mesh_for(own) if _has_group() else None
    if mesh is None:
        return _join(everyones, own["whole_shape"], [[(0, size)] for size in own["whole_shape"]])
    from torch.distributed.tensor import DTensor, placement_types

    shape, local = own["whole_shape"], own["local_shard"]
    if not is_in_place(own):
        local = _join(everyones, shape, _indexes(shape, own["placements"], mesh))
    placements = [
        placement_types.Replicate()
        if it is None
        else placement_types.Shard(it[0])
        if it[1] == 1
        else placement_types._StridedShard(it[0], split_factor=it[1])
        for it in own["placements"]
    ]
    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=stride)


def _has_group() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def _indexes(shape: Sequence[int], placements: Sequence[tuple[int, int] | None], mesh: Any) -> list[Runs]:
    """What this rank holds of each dimension."""
    held: list[Runs] = [[(0, size)] for size in shape]
    for placement, count, place in zip(placements, mesh.shape, mesh.get_coordinate(), strict=True):
        if placement is not None:
            dim, stripes = placement
            parts = (_chunk(_chunk(held[dim], stripes, stripe), count, place) for stripe in range(stripes))
            held[dim] = [run for part in parts for run in part]
    return held


def _chunk(runs: Runs, count: int, number: int) -> Runs:
    """One of the parts that `torch.chunk` would make."""
    size = -(-sum(stop - start for start, stop in runs) // count)
    low, high = number * size, (number + 1) * size
    cut = [(start + max(low - at, 0), min(stop, start + high - at)) for at, start, stop in _laid_out(runs)]
    return [(start, stop) for start, stop in cut if start < stop]


def _laid_out(runs: Runs) -> list[tuple[int, int, int]]:
    """Each run, after its position in the shard."""
    positions = itertools.accumulate((stop - start for start, stop in runs), initial=0)
    return [(position, *run) for position, run in zip(positions, runs, strict=False)]


def _join(shards: Sequence[Shard], shape: Sequence[int], wanted: list[Runs]) -> Any:
    """Copy the `wanted` part of a tensor out of the shards that hold it."""
    sizes = [sum(stop - start for start, stop in runs) for runs in wanted]
    joined, copied = torch.empty(sizes, dtype=shards[0]["local_shard"].dtype, device="cpu"), 0
    for shard in {str(shard["indexes"]): shard for shard in reversed(shards)}.values():
        for box in itertools.product(*map(_overlaps, wanted, shard["indexes"])):
            part = shard["local_shard"][tuple(source for _, source in box)]
            joined[tuple(target for target, _ in box)] = part
            copied += part.numel()
    if copied != joined.numel():
        raise ValueError(
            f"The checkpoint lacks shards of a tensor of shape {tuple(shape)}. Every rank must pass its "
            "state to report() when that holds DTensors."
        )
    return joined


def _overlaps(wanted: Runs, held: Runs) -> list[tuple[slice, slice]]:
    found = []
    for (to, start, stop), (at, first, last) in itertools.product(_laid_out(wanted), _laid_out(held)):
        if (low := max(start, first)) < (high := min(stop, last)):
            found.append(
                (slice(to + low - start, to + high - start), slice(at + low - first, at + high - first))
            )
    return found


def _mesh_for(shard: Shard) -> Any:
    """The shard's mesh. At another world size, its first dimension that can take up the change does."""
    device_type, ranks, root_names, names = shard["mesh"]
    ranks, world_size = torch.tensor(ranks, device="cpu"), distributed.get_world_size()
    if shard["saved_by"][1] != world_size:
        shape = list(ranks.shape)
        dims = [dim for dim, size in enumerate(shape) if size * world_size % math.prod(shape) == 0]
        if not dims:
            raise ValueError(
                f"The state was sharded on a mesh of {shape}, which {world_size} ranks cannot form."
            )
        shape[dims[0]] = -1
        ranks = torch.arange(world_size, device="cpu").reshape(shape)
    if device_type == "cuda" and not torch.cuda.is_available():
        device_type = "cpu"
    layout = tuple(ranks.flatten().tolist()), tuple(ranks.shape)
    root = _root_mesh(distributed.group.WORLD, device_type, *layout, root_names)
    if names == root_names:
        return root
    for name in set(names) - set(root_names):  # A flattened mesh is named after the dimensions that it joins.
        spans = (root_names[low:high] for low, high in itertools.combinations(range(len(root_names) + 1), 2))
        if (span := next((span for span in spans if "_".join(span) == name), None)) is None:
            raise ValueError(
                f"The mesh dimension {name!r} cannot be rebuilt from {root_names}. Flatten meshes under "
                "their default names, or load before init_process_group() to get whole tensors."
            )
        root[span]._flatten()
    return root[names]


@functools.lru_cache(maxsize=8)
def _root_mesh(
    world: Any, device_type: str, ranks: tuple[int, ...], shape: tuple[int, ...], names: Any
) -> Any:
    """Made once for each process group, since a mesh of several dimensions forms new groups."""
    from torch.distributed.device_mesh import DeviceMesh

    return DeviceMesh(device_type, torch.tensor(ranks, device="cpu").reshape(shape), mesh_dim_names=names)
