"""Quicker imports. The package's root imports this, so it imports next to nothing itself."""

import gc


class collector_paused:
    """Run no garbage collection within. After a large library, one takes longer than our own imports."""

    def __enter__(self) -> None:
        self._was_enabled = gc.isenabled()
        gc.disable()

    def __exit__(self, *exc_info: object) -> None:
        if self._was_enabled:
            gc.enable()


class lasting_imports(collector_paused):
    """In a process that actorrt owns, keep the collector away from what is imported within, now and at exit.

    None of it becomes garbage, and searching it takes a quarter of a short command's time.
    """

    def __exit__(self, *exc_info: object) -> None:
        gc.freeze()
        super().__exit__()


def put_off_full_collection() -> None:
    """Restart the count towards it. After torch's import one is often due, and takes over 0.1 s."""
    if not gc.get_freeze_count():  # What the program has frozen must stay so.
        gc.collect(1)
        gc.freeze()
        gc.unfreeze()
