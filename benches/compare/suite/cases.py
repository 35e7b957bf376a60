"""What is measured, on which peers, in the order in which it runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from .grpc_steps import PROXY, HalfOfProxy, WaitingPolls
from .loads import GRPC, Workload
from .peers import PEERS
from .settings import Settings
from .steps import BesideReplay, CatchUp, Footprint, IdleQueues, Limit, Load, Soak, Step

_ALL = tuple(name for name in PEERS if name != PROXY)
_DEFAULTS = ("ringmq", "rocketmq", "kafka", "nats")
_REMOTING = ("ringmq", "rocketmq")
_GRPC = ("ringmq", PROXY)
_OURS = ("ringmq",)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    peers: tuple[str, ...]
    variants: Mapping[str, Step]
    # Peers that get a single round, because no ratio is taken against them.
    once: tuple[str, ...] = ()
    # Whether it needs the peers warmed up, and whether it leaves them unfit for another round.
    warm: bool = True
    spoils: bool = False

    def rounds(self, settings: Settings, peer: str) -> int:
        return 1 if peer in self.once else settings.rounds


def _load(
    name: str, title: str, peers: tuple[str, ...], workload: Workload, once: tuple[str, ...] = ()
) -> Case:
    return Case(name, title, peers, {"": Load(workload)}, once)


def _queues(count: int) -> Load:
    topics = max(1, count // 1_000)
    return Load(Workload(topics=topics, queues=count // topics, consume=False))


_LIMITS = {
    "synced append": Limit("append", 4096),
    "synced append at 1,000/s": Limit("append", 4096, 1_000),
    "sequential writes": Limit("append", 4 * 2**20),
    "echo at 1,000/s": Limit("echo", 1024, 1_000),
    "loopback stream": Limit("stream", 2**18),
}
_TOPICS = {
    "1 topic": Load(Workload()),
    "16 topics": Load(Workload(topics=16, queues=1)),
}
_REPLAY = {"alone": BesideReplay(False), "beside a replay": BesideReplay(True)}
QUEUE_COUNTS = {f"{count:,} queues": count for count in (16, 1_000, 10_000, 100_000)}

_CASES = (
    Case("limits", "The machine's limits", _OURS, _LIMITS, warm=False),
    Case("footprint", "Empty and idle", _DEFAULTS, {"": Footprint()}, _ALL[1:], warm=False),
    _load("max", "Highest rate", _ALL, Workload()),
    _load("10k", "10,000 messages a second", _ALL, Workload(rate=10_000)),
    _load("1k", "1,000 messages a second", _ALL, Workload(rate=1_000), _ALL[2:]),
    _load("50k", "50,000 messages a second", _ALL, Workload(rate=50_000), ("rocketmq-sync",)),
    # A low rate, so that the client's own JVM does not starve the broker of CPU.
    _load("java", "Java client at 1,000/s", _REMOTING, Workload(1_000, java=True), _REMOTING),
    _load("fifo", "Ordered messages at 2,000/s", _REMOTING, Workload(2_000, mode="fifo")),
    _load("transaction", "Transactions at 2,000/s", _REMOTING, Workload(2_000, mode="transaction")),
    _load("pop", "POP at 2,000/s", _REMOTING, Workload(2_000, mode="pop")),
    _load("timer", "Timers at 5,000/s", _REMOTING, Workload(5_000, mode="timer"), ("rocketmq",)),
    Case("hot-topic", "16 queues in one topic, or in 16", _OURS, _TOPICS),
    Case("catch-up", "Catching up from disk, nothing cached", _REMOTING, {"": CatchUp()}),
    Case("replay", "10,000/s beside a replay at 100 MB/s", _REMOTING, _REPLAY, ("rocketmq",)),
    _load("batch", "Batches of 32", _DEFAULTS, Workload(batch=32), _ALL[1:]),
    _load("64k", "64 KiB messages", _DEFAULTS, Workload(size=65_536), _ALL[1:]),
    _load("grpc-max", "Highest rate over gRPC", _GRPC, GRPC),
    Case("grpc-half", "gRPC at half of the proxy's highest rate", _GRPC, {"": HalfOfProxy()}),
    Case("grpc-polls", "5,000 waiting gRPC polls", _GRPC, {"": WaitingPolls()}, _GRPC),
    Case(
        "queues",
        "Highest send rate by number of queues, no consumer",
        _DEFAULTS,
        {name: _queues(count) for name, count in QUEUE_COUNTS.items()},
        _ALL[1:],
        spoils=True,
    ),
    Case("idle-queues", "100,000 idle queues", _OURS, {"": IdleQueues()}, _OURS, warm=False),
    Case("soak", "20,000/s for long, with retention", _OURS, {"": Soak()}, _OURS, warm=False),
)
CASES = {case.name: case for case in _CASES}
