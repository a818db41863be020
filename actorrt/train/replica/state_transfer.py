"""Sends a nested state from one rank to the others of its lane, a bucket of tensors at a time."""

import hmac
import io
import pickle
from typing import Any

import cloudpickle
import torch

from actorrt.actors import worker_state
from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import Tensor, as_bytes, group_into_buckets, local
from actorrt.train.exchange.peers import Peers
from actorrt.train.replica.sharding import from_shard, is_dtensor

_SIGNATURE_BYTES = 32


def send(peers: Peers, state: object) -> None:
    tensors: list[Tensor] = []

    def take_out(tensor: Any) -> tuple[Any, ...] | None:
        if not (type(tensor) in (torch.Tensor, torch.nn.Parameter) or is_dtensor(tensor)) or tensor.is_sparse:
            return None
        tensors.append(local(tensor).detach())
        sharding = (tensor.placements, tensor.shape, tensor.stride()) if is_dtensor(tensor) else None
        return len(tensors) - 1, sharding

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        persistent_id = staticmethod(take_out)

    Pickler(file := io.BytesIO()).dump(state)
    blanks = [torch.empty_like(tensor, device="meta") for tensor in tensors]
    forms = [(b.shape, b.stride(), b.dtype, t.is_cuda) for b, t in zip(blanks, tensors, strict=True)]
    outline = pickle.dumps((forms, file.getvalue()))
    signed = torch.frombuffer(bytearray(_signature(outline) + outline), dtype=torch.uint8)
    peers.broadcast(torch.tensor([len(signed)], device=peers.device), peers.lane_position)
    peers.broadcast(signed.to(peers.device), peers.lane_position)
    for indexes in group_into_buckets(tensors):
        flat = torch.cat([tensors[index].reshape(-1).to(peers.device) for index in indexes])
        peers.broadcast(flat, peers.lane_position)


def receive(peers: Peers, source: int, mesh: Any, *, is_wanted: bool) -> Any:
    """Return what the rank at `source` sends. A rank that has it already takes part, and keeps nothing."""
    peers.broadcast(length := torch.zeros(1, dtype=torch.int64, device=peers.device), source)
    peers.broadcast(signed := torch.empty(length.item(), dtype=torch.uint8, device=peers.device), source)
    signature, outline = as_bytes(signed[:_SIGNATURE_BYTES].cpu()), as_bytes(signed[_SIGNATURE_BYTES:].cpu())
    if not hmac.compare_digest(signature, _signature(outline)):
        raise TrainError(
            "A training state was refused, because it does not come from a rank of this cluster."
        )
    forms, pickled = pickle.loads(outline)
    tensors = [
        torch.empty_strided(shape, stride, dtype=kind, device="meta") for shape, stride, kind, _ in forms
    ]
    for indexes in group_into_buckets(tensors):
        sizes = [tensors[index].numel() for index in indexes]
        flat = torch.empty(sum(sizes), dtype=tensors[indexes[0]].dtype, device=peers.device)
        peers.broadcast(flat, source)
        for index, values in zip(indexes, flat.split(sizes), strict=True) if is_wanted else ():
            tensor = torch.empty_like(tensors[index], device=peers.device if forms[index][3] else "cpu")
            tensors[index] = tensor.copy_(values.view(tensor.shape))

    def put_back(reference: tuple[Any, ...]) -> Tensor:
        index, sharding = reference
        return tensors[index] if sharding is None else from_shard(tensors[index], mesh, *sharding)

    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(put_back)

    return Unpickler(io.BytesIO(pickled)).load() if is_wanted else None


def _signature(outline: bytes) -> bytes:
    """Process groups have no authentication, and loading a stranger's pickle would run their code."""
    assert worker_state.setup is not None
    return hmac.digest(worker_state.setup.token, b"replica state" + outline, "sha256")
