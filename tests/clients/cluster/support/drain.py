"""`ringmq cluster drain`, watched while it runs."""

from collections.abc import Callable
from typing import Any

from grpc_api.support.waiting import wait_until

from .scenario import Scenario

Progress = dict[str, Any]


def only_retries_are_left(progress: Progress) -> bool:
    return bool(progress["retries"]) and not (progress["backlog"] or progress["transactions"])


class Drain:
    def __init__(self, scenario: Scenario, broker: str) -> None:
        self._command = scenario.launch(scenario.binary, f"cluster drain {broker} --json")

    def await_progress(self, what: str, condition: Callable[[Progress], object]) -> Progress:
        """Work is left all the while, so the command must not end."""
        progress: Progress = {}

        def is_shown() -> object:
            assert self._command.running, f"it has ended too soon: {self._command}"
            progress.update(self._command.last_json() or {})
            return progress and condition(progress)

        wait_until(lambda: f"{what}: {self._command}", is_shown)
        assert not progress["safe"], progress
        return progress

    def await_safety(self) -> None:
        self._command.wait()
        assert self._command.last_json()["safe"], str(self._command)
