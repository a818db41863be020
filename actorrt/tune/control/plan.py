"""What a sweep is to try, and when it is to stop."""

from dataclasses import dataclass, field
from typing import Any

from actorrt.gang.bundles import Bundles
from actorrt.gang.topology import DistributedConfig
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search.searchers import BasicVariantGenerator, Searcher
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import StopRule

# Trials wait at the head, so that a free slot is filled without a round trip to the controller.
PENDING_TRIALS_MAX = 4
TRIALS_MAX = 10**30  # Trials are made lazily, so this only keeps their count a number to compute with.
ENDLESS = -1  # As `num_samples`.


@dataclass(frozen=True)
class Experiment:
    """A source of trials that run one trainable. One that was made for a single trial has no space."""

    space: Space | None = None
    num_samples: int = 1
    searcher: Searcher = field(default_factory=BasicVariantGenerator)
    stop: StopRule = field(default_factory=lambda: StopRule(None))
    resources: Bundles = field(default_factory=lambda: [{"CPU": 1.0}])
    saves_on_request: bool = False
    distributed: DistributedConfig | None = None  # With one, each bundle is a rank.
    program: Any = None  # For the shell.

    def __post_init__(self) -> None:
        if self.trial_count > TRIALS_MAX:
            raise ValueError(
                "The grids times num_samples give more than 1e30 trials. Lower num_samples, or use choice() "
                "in place of grid_search()."
            )

    @property
    def trial_count(self) -> int:
        if self.space is None:
            return 0
        count = self.searcher._count_trials(self.space, self.num_samples)  # It also checks the space.
        return TRIALS_MAX if self.num_samples == ENDLESS else count


@dataclass(frozen=True)
class Plan(Experiment):
    """A sweep's first experiment, and the rules for all of its trials."""

    scheduler: FIFOScheduler = field(default_factory=FIFOScheduler)
    max_concurrent: int | None = None
    max_failures: int = 0
    fail_fast: bool = False
    can_save: bool = True  # A sweep file's command cannot, so it gets no time for that.
    trial_timeout_s: float | None = None
    max_pending: int = PENDING_TRIALS_MAX
    always_group: bool = False  # Reserve a placement group even for a trial of one bundle.
