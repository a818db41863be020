"""What `init` is given."""

from collections.abc import Mapping
from typing import NamedTuple


class Arguments(NamedTuple):
    address: str | None = None
    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: Mapping[str, float] | None = None
    labels: Mapping[str, str] | None = None
    working_dir: str | None = None

    def __str__(self) -> str:
        return f"init({', '.join(f'{k}={v!r}' for k, v in self._asdict().items() if v is not None)})"
