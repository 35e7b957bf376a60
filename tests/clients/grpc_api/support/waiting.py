"""Waits for conditions."""

import time
from collections.abc import Callable

# Long, for a busy machine: a passing test never waits this out.
PATIENCE_SECONDS = 60


def wait_until(
    what: str, condition: Callable[[], object], seconds: float = PATIENCE_SECONDS
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.05)
