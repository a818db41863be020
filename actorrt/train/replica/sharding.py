"""Which kinds of model a `Replica` can train, and the DTensors of one that FSDP2 shards."""

import sys
from collections.abc import Sequence
from typing import Any

import torch

from actorrt.train.exchange.buckets import Tensor, local


def is_dtensor(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and local(tensor) is not tensor


def check_model(model: Any) -> None:
    """Refuse a model whose result would depend on which ranks there are."""
    for module in model.modules():
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            raise TypeError("Replica does the work of DistributedDataParallel. Give it the model unwrapped.")
        if type(module).__name__ == "FullyShardedDataParallel":
            raise TypeError("Replica does not work with FullyShardedDataParallel. Use fully_shard (FSDP2).")
        if isinstance(module, torch.nn.SyncBatchNorm):
            raise TypeError(
                "SyncBatchNorm would make the result depend on which parts are computed together. Use "
                "plain batch norm. Replica keeps its statistics the same on all ranks."
            )
        if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.max_norm is not None:
            raise TypeError(
                "An embedding with max_norm changes the rows that a part looks up, on that rank alone. Leave "
                "max_norm out, and call weight.data.renorm_(2, 0, max_norm) after each commit."
            )


def fsdp_modules(model: Any) -> list[Any]:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return [module for module in model.modules() if fsdp and isinstance(module, fsdp.FSDPModule)]


def reshard(modules: Sequence[Any]) -> None:
    """After a forward pass with no backward pass, FSDP2 keeps whole parameters, and would use them again."""
    for module in modules:
        module.reshard()


def mesh_of(model: Any, parameters: Sequence[Tensor]) -> Any:
    """The device mesh over which FSDP2 shards the model, or None if this rank has all of it."""
    if not any(map(is_dtensor, parameters)):
        return None
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if not (fsdp_modules(model) and all(map(_is_fully_sharded, trained))):
        raise TypeError(
            "Replica needs a model that is whole, or one that fully_shard has sharded entirely, over all "
            "ranks of its group. Call fully_shard on the outermost module too, and before you make the "
            "optimizer. Tensor and pipeline parallelism do not work with it."
        )
    return next(filter(is_dtensor, parameters)).device_mesh


def _is_fully_sharded(parameter: Tensor) -> bool:
    return (
        is_dtensor(parameter)
        and parameter.device_mesh.size() == torch.distributed.get_world_size()
        and all(placement.is_replicate() for placement in parameter.placements[:-1])
    )


def from_shard(shard: Tensor, mesh: Any, placements: Any, shape: Any, stride: Any) -> Tensor:
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(shard, mesh, placements, shape=shape, stride=stride)


def shard_like(saved: Tensor, own: Tensor) -> Tensor:
    """A checkpoint's tensor, laid out as `own` is. The checkpoint may be from another number of ranks."""
    if is_dtensor(saved) and is_dtensor(own) and _layout(saved) == _layout(own):
        return from_shard(local(saved), own.device_mesh, own.placements, saved.shape, saved.stride())
    whole = saved.full_tensor() if is_dtensor(saved) else saved
    if not is_dtensor(own) or whole.shape != own.shape:
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, own.device_mesh, own.placements, src_data_rank=None)


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.device_mesh.mesh.tolist(), tuple(tensor.placements)
