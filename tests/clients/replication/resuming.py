"""Measures how soon clients at their defaults resume after the loss of the leader.

docs/reference/clients.md has the table and says what its figures mean.
"""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from .support.events import QUEUES, Client, consumer, producer
from .support.members import Member
from .support.trial import Site, Trial

_LIBRARIES = {"java5": "Java 5.5", "java4": "Java 4.9", "go": "Go", "grpc-java": "Java gRPC"}
# Each client picks its own name server, or its own address of a gRPC endpoint.
_COPIES = 3
_PAUSE_SECONDS = 0.1
# It covers a second poll, which a client needs whose first went to the lost member.
_LIMIT_SECONDS = 65
# A measurement ends early only when no send has failed for this long.
_QUIET_SECONDS = 4


def _kill_and_start(leader: Member) -> None:
    leader.kill()
    time.sleep(1)
    leader.start()


class Case(NamedTuple):
    title: str
    fault: Callable[[Member], None]
    flags: tuple[str, ...] = ()
    is_shared: bool = False


_CASES = [
    Case("Leader killed", Member.kill),
    Case("Killed, back in 1 s", _kill_and_start),
    Case("Killed, with `--route-aids`", Member.kill, ("--route-aids",)),
    Case("Machine silent", Member.silence),
    Case("Shared address, killed", Member.kill, is_shared=True),
    Case("Shared address, silent", Member.silence, is_shared=True),
]


def _producer_pause(client: Client, since: float) -> float | None:
    """The longest wait for an ack. `None` while it has had none for a send begun since."""
    if not client.has_ack_since(since):
        return None
    times = [since, *(ack.ended for ack in client.acks.copy() if ack.ended > since)]
    return max(later - earlier for earlier, later in pairwise(times))


def _consumer_pause(client: Client, feed: Client, since: float) -> float | None:
    """Until it has had, from every queue, a message whose send began after the fault."""
    first = next((ack.number for ack in feed.acks.copy() if ack.began >= since), None)
    times: dict[int, float] = {}
    for delivery in client.deliveries.copy():
        if first is not None and delivery.number >= first:
            times.setdefault(delivery.number % QUEUES, delivery.time)
    return max(times.values()) - since if len(times) == QUEUES else None


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _cell(pauses: Sequence[float | None], failures: Sequence[int]) -> str:
    def text(seconds: float | None) -> str:
        if seconds is None:
            return f"over {_LIMIT_SECONDS}"
        return f"{seconds:.1f}" if seconds < 9.95 else f"{seconds:.0f}"

    ordered = sorted(pauses, key=lambda pause: float("inf") if pause is None else pause)
    cell = f"{_span(text(ordered[0]), text(ordered[-1]))} s"
    if failures:
        cell += f"; {_span(str(min(failures)), str(max(failures)))} failed"
    return cell


class Resuming:
    def __init__(self, site: Site) -> None:
        self._site = site

    def the_table_of_times_to_resume(self) -> None:
        columns = []
        for number, case in enumerate(_CASES):
            with Trial(self._site, f"table-{number}") as trial:
                columns.append(self._measure(trial, case))
            print(f"{case.title}: {columns[-1]}")
        rows = [["Client", *(case.title for case in _CASES)], ["---"] * (len(_CASES) + 1)]
        rows += [[row, *(column[row] for column in columns)] for row in columns[0]]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        (self._site.folder / "table.md").write_text(table)
        print(table, end="")

    def _measure(self, trial: Trial, case: Case) -> dict[str, str]:
        trial.start_set(*case.flags, is_shared=case.is_shared)
        leader = trial.set.leader()
        # Consumers read what a survivor takes, so that they do not wait for a producer's poll.
        feed = trial.start_probe(trial.set.others(leader)[0], _PAUSE_SECONDS / 2)
        rows: dict[str, list[Client]] = {}
        for library, title in _LIBRARIES.items():
            names = [f"{library}-{copy}" for copy in range(_COPIES)]
            producers = rows[f"{title}, producer"] = [producer(name) for name in names]
            consumers = [consumer(feed.topic, f"{name}-readers") for name in names]
            rows[f"{title}, push consumer"] = consumers
            trial.start_driver(library, [*producers, *consumers], _PAUSE_SECONDS)
        trial.wait_for_clients()
        time.sleep(2)
        trial.set.make_leader(leader)

        began = time.time()
        case.fault(leader)
        # A send that began just before the fault may still have been acknowledged.
        since = began + 0.1

        def pause(client: Client) -> float | None:
            if client.produces:
                seconds = _producer_pause(client, since)
            else:
                seconds = _consumer_pause(client, feed, since)
            return None if seconds is None else seconds + since - began

        def is_settled(client: Client) -> bool:
            last_failure = client.failures[-1].ended if client.failures else began
            is_sending = not client.produces or client.has_ack_since(time.time() - 1)
            is_quiet = time.time() - last_failure > _QUIET_SECONDS
            return pause(client) is not None and is_sending and is_quiet

        while time.time() < began + _LIMIT_SECONDS and not all(map(is_settled, trial.clients)):
            time.sleep(0.5)
        column = {}
        for row, clients in rows.items():
            failures = [
                sum(failure.ended >= began for failure in client.failures)
                for client in clients
                if client.produces
            ]
            column[row] = _cell([pause(client) for client in clients], failures)
        trial.audit()
        return column
