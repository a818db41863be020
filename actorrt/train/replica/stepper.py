"""The course of a step: its parts, their mean, the optimizer, and any change of peers before the next."""

from collections.abc import Callable, Iterator

import torch

from actorrt.actors.worker.warm_start import report_imports
from actorrt.gang.rank.member import Member
from actorrt.gang.rank.reporting import is_in_run
from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import device_of, local
from actorrt.train.exchange.peers import Interrupted, Peers
from actorrt.train.exchange.progress import Progress
from actorrt.train.exchange.quorum_client import QuorumClient
from actorrt.train.replica import membership, other_optimizers, sharding
from actorrt.train.replica.buffers import Buffers
from actorrt.train.replica.gradient_changes import GradientWatch, stamp
from actorrt.train.replica.seeding import seed_generators
from actorrt.train.replica.shares import Pace
from actorrt.train.replica.state import TrainingState
from actorrt.train.replica.step_mean import StepMean


class Stepper:
    """Every step's mean is over all live replica groups."""

    def __init__(self, state: TrainingState, seed: int) -> None:
        sharding.check_model(state.model)
        self._state = state
        self._seed = seed
        self._fsdp_modules = sharding.fsdp_modules(state.model)
        sharding.reshard(self._fsdp_modules)
        # Listed once, because FSDP2 swaps a module's parameters while it is in use.
        self._parameters = list(state.model.parameters())
        self._optimized_count = 0
        self._note_new_parameters()
        self._shards = [local(parameter) for parameter in self._parameters]
        self._mesh = sharding.mesh_of(state.model, self._parameters)
        self._lockstep = 1 if self._mesh is None else self._mesh.size()  # Ranks that compute together.
        self._device = device_of(self._shards)
        self._buffers = Buffers(state.model, self._device)
        self._pace = Pace(self._device)
        self._scaler = next((it for it in state.extra.values() if isinstance(it, torch.amp.GradScaler)), None)
        self._client: QuorumClient | None = None
        self._progress: Progress | None = None
        self._must_regroup = False
        self._watch = GradientWatch([])
        self._stamps: list[object] | None = None  # Of the gradients, once the parts are done.

    def start(self) -> None:
        """Take the run's current state."""
        member = Member.current
        report_imports()  # An optimizer imports much, which a replacement should find loaded.
        if is_in_run():
            self._state.check_schedule()
        other_optimizers.forget_steps()
        if member is not None and member.membership.replica_groups > 1:
            if self._mesh is not None and member.client.ask("sizes_may_differ"):
                raise TrainError(
                    "Replica groups that shard a model must be of one size, so give num_workers as one "
                    "number. The run then grows and shrinks by whole groups."
                )
            self._client = QuorumClient(member, restores=True, is_sharded=self._mesh is not None)
            self._progress = self._client.progress
        elif member is not None:
            self._progress = Progress(member)
        self._mean = StepMean(self._meet_peers(), self._buffers, is_sharded=self._mesh is not None)
        seed_generators(self._seed, self._state.step, "between")

    def parts(self, count: int) -> Iterator[int]:
        if count % (width := self._lockstep):
            raise ValueError(
                f"The {width} ranks of a sharded model compute their parts together, so the number of parts "
                f"must be a multiple of {width}, not {count}."
            )
        self._note_new_parameters()
        self._stamps = None
        for parameter in self._parameters:
            parameter.grad = None
        parts = self._begin_step(count)
        return self._each_part(self._mean, self._mean.begin(parts))

    def commit(self, before_step: Callable[[], object] | None) -> bool:
        state, stamps, self._stamps = self._state, self._stamps, None
        if stamps is None:
            raise TrainError("commit() must follow a loop over parts() that has run to its end.")
        if self._watch.saw_change:
            raise TrainError(
                "The gradients were cleared or changed inside the loop over parts(), while they were "
                "still being accumulated. Leave out zero_grad(), and clip in commit(before_step=...)."
            )
        if stamps != list(map(stamp, self._parameters)):
            raise TrainError(
                "The gradients changed after the loop over parts(), when they were only this rank's share. "
                "Call backward() inside that loop, and clip in commit(before_step=...)."
            )
        if is_in_run():
            state.check_schedule()
            other_optimizers.check_steps(state, self._parameters)
        try:
            rates = [group.get("lr") for group in state.optimizer.param_groups]
            self._mean.take(self._parameters, state.step, rates, self._pace.seconds)
        except Interrupted:
            self._must_regroup = True
        else:
            self._must_regroup = self._mean.has_newcomer
            seed_generators(self._seed, state.step, "optimizer")
            self._step_optimizer(before_step)
            state.step += 1
            self._end_step()
            return True
        finally:
            seed_generators(self._seed, state.step, "between")
        return False

    def _meet_peers(self) -> Peers:
        if self._client is not None:
            return membership.join_quorum(self._client, self._state, self._shards, self._mesh)
        peers = membership.own_group(self._shards, self._mesh)
        membership.start_together(peers, self._state, self._mesh)
        return peers

    def _begin_step(self, count: int) -> range:
        """Returns the parts that the peers of `_mean` share."""
        peers = self._mean.peers
        # The ranks of a group hear of a death at different times, and may meet in the user's collectives. So
        # they go on until a commit has told them all. A rank that is a group by itself need not.
        if self._must_regroup or (peers.has_ended and peers.group_size == 1):
            self._mean.close()
            self._mean = StepMean(self._meet_peers(), self._buffers, is_sharded=self._mesh is not None)
            self._must_regroup = False
        return range(count)

    def _end_step(self) -> None:
        if self._progress is not None:
            self._progress.step, self._progress.part_s = self._state.step, self._pace.seconds

    def _each_part(self, mean: StepMean, share: range) -> Iterator[int]:
        self._pace.start()
        self._watch = GradientWatch(self._parameters)
        with self._watch:
            for part in share:
                if part == share[-1]:
                    mean.begin_last_part()
                seed_generators(self._seed, self._state.step, part)
                try:
                    yield part
                finally:
                    self._buffers.end_part()
                self._watch.end_part()
                if mean.peers.has_ended and self._mesh is None:  # The rest would be computed in vain.
                    break
            else:
                self._pace.stop(len(share))
        self._stamps = list(map(stamp, self._parameters))

    def _step_optimizer(self, before_step: Callable[[], object] | None) -> None:
        sharding.reshard(self._fsdp_modules)
        has_gradients = any(parameter.grad is not None for parameter in self._parameters)
        optimizer, scaler = self._state.optimizer, self._scaler if has_gradients else None
        if scaler is not None:
            scaler.scale(torch.zeros((), device=self._device))  # That sets it up on a rank that had no part.
            scaler.unscale_(optimizer)
        if before_step is not None:
            before_step()
            if is_in_run():
                other_optimizers.check_steps(self._state)
        if scaler is None:
            optimizer.step()
        else:
            scaler.step(optimizer)
            scaler.update()

    def _note_new_parameters(self) -> None:
        if len(optimized := self._state.optimized()) != self._optimized_count:
            self._optimized_count = len(optimized)
            self._parameters = list({id(p): p for p in (*self._parameters, *optimized)}.values())
