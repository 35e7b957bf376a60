"""Waits for conditions."""

import time
from collections.abc import Callable

# Long, for a busy machine: a passing test never waits this out.
PATIENCE_SECONDS = 60


def wait_until(
    what: str | Callable[[], str],
    condition: Callable[[], object],
    seconds: float = PATIENCE_SECONDS,
) -> None:
    """`what` may be a function, to describe how things stand when the time is up."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:.0f} s for {what() if callable(what) else what}")
        time.sleep(0.05)
