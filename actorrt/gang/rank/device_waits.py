"""Times how long a GPU waits for other ranks under DDP, with CUDA events that nothing waits for.

It waits in two places: for the buffers before `forward`, and for the gradients after `backward`.
"""

import sys
import time
import weakref
from collections import deque
from typing import Any

_PENDING_MAX = 64


class DeviceWaits:
    def __init__(self) -> None:
        self._torch: Any = None  # Once it is attached.
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._pending: deque[tuple[Any, Any]] = deque(maxlen=_PENDING_MAX)
        self._waited_s = 0.0
        # When a forward pass began, with the waits until then: the latest, and the last that was taken.
        self._latest: tuple[float, float] | None = None
        self._taken: tuple[float, float] | None = None

    @property
    def is_in_use(self) -> bool:
        is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
        return bool(is_initialized and is_initialized())

    def attach(self) -> None:
        """Begin to time, if a DDP model on a GPU is in its forward pass now. Any thread may call this."""
        if self._torch is not None or not self.is_in_use:
            return
        ddp: Any = getattr(sys.modules.get("torch.nn.parallel"), "DistributedDataParallel", None)
        if getattr(ddp, "_active_ddp_module", None) is None or not hasattr(ddp, "_pre_forward"):
            return
        self._torch, pre_forward = sys.modules["torch"], ddp._pre_forward

        def timed(model: Any, /, *inputs: Any, **keywords: Any) -> Any:
            if not self._can_time(model.device):
                return pre_forward(model, *inputs, **keywords)
            self._before_forward(model)
            start = self._mark(model.device)
            prepared = pre_forward(model, *inputs, **keywords)
            self._pending.append((start, self._mark(model.device)))
            return prepared

        ddp._pre_forward = self._torch.compiler.disable(timed)

    def take_own_share(self) -> float | None:
        """Of the time since the last call, in whole steps."""
        earlier, latest = self._taken, self._latest
        self._taken = latest
        if earlier is None or latest is None or latest == earlier:
            return None
        return 1 - (latest[1] - earlier[1]) / (latest[0] - earlier[0])

    def _before_forward(self, model: Any) -> None:
        while self._pending and self._pending[0][1].query():
            start, end = self._pending.popleft()
            self._waited_s += start.elapsed_time(end) / 1000
        self._latest = time.monotonic(), self._waited_s
        if model not in self._models:
            self._models.add(model)
            # DDP queues its wait once it has every gradient, so a callback from any one comes before that.
            if (parameter := next((it for it in model.parameters() if it.requires_grad), None)) is not None:
                device = model.device
                hook = self._torch.utils.hooks.unserializable_hook(lambda _: self._on_gradient(device))
                parameter.register_hook(hook)

    def _on_gradient(self, device: Any) -> None:
        if self._torch.compiler.is_compiling() or not self._can_time(device):
            return
        after_backward = self._torch.autograd.Variable._execution_engine.queue_callback

        def before_the_wait() -> None:
            start = self._mark(device)
            after_backward(lambda: self._pending.append((start, self._mark(device))))

        after_backward(before_the_wait)

    def _can_time(self, device: Any) -> bool:
        if device.type != "cuda":
            return False
        with self._torch.cuda.device(device):
            return not self._torch.cuda.is_current_stream_capturing()

    def _mark(self, device: Any) -> Any:
        """On the model's GPU, which need not be the current one."""
        return self._torch.cuda.current_stream(device).record_event(
            self._torch.cuda.Event(enable_timing=True)
        )
