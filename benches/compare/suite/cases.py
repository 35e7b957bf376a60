"""What is measured, on which peers, in the order in which it runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from .loads import Workload
from .peers import PROXY, UNBATCHED
from .settings import HEADLINE_CONNECTIONS
from .steps import BesideReplay, Idle, JavaSenders, Limit, Load, NewFolder, Soak, Step

_OURS = ("ringmq",)
_REMOTING = ("ringmq", "rocketmq")
_DEFAULTS = (*_REMOTING, "kafka", "nats")
_BESIDE_REPLAY = "10,000 a second beside a replay at 100 MB/s"
SENDER_COUNTS = (16, 256)
# Each Java client has a dozen threads of its own, so an application makes few.
_MOST_JAVA_CLIENTS = 8


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    peers: tuple[str, ...]
    step: Step
    # A higher count of connections is lowered to this. With 0, the case has no producers.
    most_connections: int | None = None
    is_headline_only: bool = False
    is_one_round: bool = False

    def connections(self, counts: Sequence[int]) -> list[int]:
        if self.is_headline_only:
            return [headline_of(counts)]
        most = max(counts) if self.most_connections is None else self.most_connections
        return sorted({min(count, most) for count in counts})

    @property
    def needs_warm_peers(self) -> bool:
        return isinstance(self.step, Load | JavaSenders | BesideReplay)


def headline_of(counts: Sequence[int]) -> int:
    return min(counts, key=lambda count: abs(count - HEADLINE_CONNECTIONS))


def _senders(count: int) -> Case:
    title, step = f"{count} synchronous senders", Load(Workload(senders=count))
    return Case(f"senders-{count}", title, (*_REMOTING, UNBATCHED), step, count)


def _java(count: int) -> Case:
    title = f"{count} threads of the Java client"
    return Case(f"java-{count}", title, _REMOTING, JavaSenders(count), _MOST_JAVA_CLIENTS)


def _cross_check(name: str, title: str, rate: int | None) -> Case:
    step = Load(Workload(rate, cross_check=True))
    return Case(name, f"{title}, from the Go driver", _REMOTING, step, is_headline_only=True)


# Light loads come first, since heavy ones leave the disk stalling. Each peer's cases lie close
# together, and those that need a new ringmq come last, so that each peer is warmed up once.
_CASES = (
    Case("append", "A synced append of 4 KiB", _OURS, Limit("append", 4096, 1_000), 0),
    Case("echo", "A loopback echo of 1 KiB", _OURS, Limit("echo", 1024, 1_000), 0),
    Case("idle", "Empty and idle", _OURS, Idle(), 0),
    Case("10k", "10,000 a second", (*_DEFAULTS, "rocketmq-sync"), Load(Workload(10_000))),
    _cross_check("cross-10k", "10,000 a second", 10_000),
    Case("1k", "1,000 a second", (*_REMOTING, "nats"), Load(Workload(1_000))),
    Case("grpc-10k", "10,000 a second over gRPC", _OURS, Load(Workload(10_000, grpc=True))),
    Case("replay", _BESIDE_REPLAY, _OURS, BesideReplay(), is_headline_only=True),
    *map(_senders, SENDER_COUNTS),
    *map(_java, SENDER_COUNTS),
    Case("max", "Highest rate", _DEFAULTS, Load(Workload())),
    _cross_check("cross-max", "Highest rate", None),
    Case("disk", "Synced writes of 4 MiB", _OURS, Limit("append", 4 * 2**20), 0),
    Case("50k", "50,000 a second", _DEFAULTS, Load(Workload(50_000))),
    Case("grpc-max", "Highest rate over gRPC", ("ringmq", PROXY), Load(Workload(grpc=True))),
    Case("new-folder", "Highest rate from a new data folder", _OURS, NewFolder()),
    Case(
        "soak", "20,000 a second for long", _OURS, Soak(), is_headline_only=True, is_one_round=True
    ),
)
CASES = {case.name: case for case in _CASES}
