"""What each trial of a Hydra sweep runs."""

from collections.abc import Mapping
from typing import Any

from omegaconf import Container, OmegaConf

from actorrt.actors.client.context import context
from actorrt.integrations.hydra.app import App, AppCall
from actorrt.integrations.hydra.grammar import SweptOverrides
from actorrt.tune.inputs import OF_A_CONFIG_FILE


class Trainable(AppCall):
    def __init__(
        self, app: App, overrides: SweptOverrides, metrics: list[str], configs: Mapping[str, Any]
    ) -> None:
        super().__init__(app)
        self._overrides = overrides
        self._metrics = metrics
        # A resume compares these. The rest of the app holds the time and the sweep's own options.
        self._compared_parts = {
            "the function": app.function,
            **{OF_A_CONFIG_FILE + path: content for path, content in configs.items()},
            **{f"the override {name}": text for name, text in overrides.fixed.items()},
        }

    def __call__(self, parameters: Mapping[str, Any]) -> Any:
        self.app.enter_worker()
        config = self.app.compose(self._overrides.of_trial(parameters), int(context().trial_id or 0))
        return self._as_metrics(self.app.run(config).return_value)

    def _as_metrics(self, returned: Any) -> Any:
        if isinstance(returned, Container):
            returned = OmegaConf.to_container(returned, resolve=True)
        if returned is None or isinstance(returned, Mapping):
            return returned
        values = returned.tolist() if hasattr(returned, "tolist") else returned
        values = values if isinstance(values, list | tuple) else [values]
        if len(values) != len(self._metrics):
            raise ValueError(
                f"The app returned {len(values)} values, not {len(self._metrics)}. "
                "Return one number for each of hydra.sweeper.direction."
            )
        return dict(zip(self._metrics, values, strict=True))
