"""Planned stops, which must fail no send and double none."""

from pathlib import Path

from .support import audit
from .support.trial import Site, Trial

_LIBRARIES = ("java5", "java4", "go", "grpc-java")


class Restarts:
    def __init__(self, site: Site, old_binary: Path | None) -> None:
        self._site = site
        self._old_binary = old_binary

    def a_rolling_restart_under_clients_that_poll_often(self) -> None:
        with Trial(self._site, "quick-restart") as trial:
            trial.start_set("--stop-grace=5s")
            trial.start_pair("java5", poll=0.5)
            trial.start_pair("grpc-java")
            self._roll(trial)

    def a_rolling_restart_under_clients_at_their_defaults(self) -> None:
        self._roll_at_defaults("restart", self._site.binary)

    def a_rolling_restart_behind_a_shared_address(self) -> None:
        # No poll moves these clients, so a longer grace would only make the test longer.
        with Trial(self._site, "shared-restart") as trial:
            trial.start_set("--stop-grace=5s", is_shared=True)
            for library in _LIBRARIES:
                trial.start_pair(library)
            self._roll(trial)

    def a_rolling_upgrade_under_clients_at_their_defaults(self) -> None:
        assert self._old_binary
        self._roll_at_defaults("upgrade", self._old_binary)

    def _roll_at_defaults(self, name: str, first_binary: Path) -> None:
        with Trial(self._site, name) as trial:
            trial.start_set(binary=first_binary)
            for library in _LIBRARIES:
                trial.start_pair(library)
            self._roll(trial)

    def _roll(self, trial: Trial) -> None:
        trial.wait_for_clients()
        # A client's first send may time out while its process starts.
        firsts = {client: client.acks[-1].number for client in trial.producers}
        # The leader goes first, so that members of both versions lead and follow each other.
        leader = trial.set.leader()
        for member in [leader, *trial.set.others(leader)]:
            member.stop()
            member.binary = self._site.binary
            member.start()
            trial.set.wait_until_all_vote()
        topics = trial.finish()
        for client, first in firsts.items():
            failures = [failure for failure in client.failures if failure.number > first]
            assert not failures, f"{client.name} failed {len(failures)} sends: {failures[:5]}"
            doubled = [number for number in audit.doubled(topics[client.topic]) if number > first]
            assert not doubled, f"{client.name} doubled {doubled}"
