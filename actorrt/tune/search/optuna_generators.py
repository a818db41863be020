"""Records where a sampler's random generators stand, so that a resume need not sample every trial again."""

from typing import Any

from optuna.samplers import BaseSampler, RandomSampler, TPESampler

_BLOCK_WORDS = 624  # The Mersenne Twister makes its 32-bit words in blocks of this many.
_BLOCKS_PER_TRIAL_MAX = 1000


def _generators_of(sampler: Any) -> list[Any]:
    """The numpy generators of a sampler whose other state follows from the study's trials. Else none."""
    try:
        if type(sampler) is RandomSampler:
            return [sampler._rng.rng]
        if type(sampler) is TPESampler and not sampler._group:
            return [sampler._rng.rng, sampler._random_sampler._rng.rng]
    except AttributeError:  # Another release of Optuna.
        pass
    return []


def _block_of(state: tuple[Any, ...]) -> int:
    """Two words of a block, which tell it from all others."""
    return int(state[1][1]) << 31 ^ int(state[1][2])


class SamplerGenerators:
    """A position is a generator's first block, its present block, and the place in that.

    The whole state would take 2.5 KB in each trial's record, and running through the blocks again is quick.
    """

    def __init__(self, sampler: BaseSampler) -> None:
        self._generators = _generators_of(sampler)
        self.are_known = bool(self._generators)
        self._first_states = [generator.get_state() for generator in self._generators]
        self._wanted: list[Any] | None = None
        self._trial_count = 0

    def positions(self) -> list[Any] | None:
        states = (generator.get_state() for generator in self._generators)
        pairs = zip(self._first_states, states, strict=True)
        return [[_block_of(first), _block_of(state), int(state[2])] for first, state in pairs] or None

    def move_to(self, positions: list[Any] | None) -> bool:
        """Note a recorded trial's positions for `catch_up`. True if the sampler need not draw it again."""
        self._trial_count += 1
        if positions is None or not self.are_known:
            return False
        self._wanted = positions
        return True

    def catch_up(self) -> None:
        """Bring each generator to the last noted position, if it has the seed that it had then."""
        wanted, self._wanted = self._wanted or [], None
        for generator, state, position in zip(self._generators, self._first_states, wanted, strict=False):
            first_block, block, place = position
            if first_block != _block_of(state) or not 0 <= place <= _BLOCK_WORDS:
                continue
            generator.set_state(state)
            for _ in range(self._trial_count * _BLOCKS_PER_TRIAL_MAX):
                if _block_of(state := generator.get_state()) == block:
                    generator.set_state((*state[:2], place, *state[3:]))
                    break
                generator.bytes(4 * _BLOCK_WORDS)
