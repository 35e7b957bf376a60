"""The brokers under test: what each promises, and how each is set up."""

import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import ROCKETMQ_VERSION, Ringmq, RocketMQ, Server, fetch_rocketmq

from . import servers
from .settings import Settings
from .tools import KAFKA_VERSION, NATS_VERSION, Tools, fetch_kafka, fetch_nats

PROXY = "rocketmq-proxy"
UNBATCHED = "ringmq-unbatched"
RETENTION_BYTES = 2 * 2**30
_RETENTION = {"--retention-size": f"{RETENTION_BYTES >> 30}GiB"}

# The flags of RocketMQ's runbroker.sh, and those under "Java Version" in Kafka's operations guide.
_ROCKETMQ_JVM = (
    "-XX:+UseG1GC -XX:G1HeapRegionSize=16m -XX:G1ReservePercent=25 "
    "-XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 -XX:+AlwaysPreTouch "
    "-XX:-OmitStackTraceInFastThrow -XX:MaxDirectMemorySize=15g -XX:-UseLargePages"
)
_KAFKA_JVM = (
    "-XX:MetaspaceSize=96m -XX:+UseG1GC -XX:MaxGCPauseMillis=20 "
    "-XX:InitiatingHeapOccupancyPercent=35 -XX:G1HeapRegionSize=16M -XX:MinMetaspaceFreeRatio=50 "
    "-XX:MaxMetaspaceFreeRatio=80 -XX:+ExplicitGCInvokesConcurrent"
)
# Its default of 32 messages a pull would cost it more round trips than the other brokers.
_ROCKETMQ_LARGE_PULLS = {
    "maxTransferCountOnMessageInMemory": "256",
    "maxTransferBytesOnMessageInMemory": "1048576",
    "maxTransferCountOnMessageInDisk": "256",
    "maxTransferBytesOnMessageInDisk": "1048576",
}

# Acknowledgements are merged in memory, instead of each becoming a message of its own.
_PROXY_BROKER = {"enablePopBufferMerge": "true"}
_PROXY = {"enableGrpcEpoll": "true"}

# A peer is paused while another is measured, and must not then take itself for dead.
_DAY_MS = "86400000"
_NAMESRV_PAUSABLE = {"scanNotActiveBrokerInterval": _DAY_MS, "serverChannelMaxIdleTimeSeconds": "0"}
_BROKER_PAUSABLE = {"clientChannelMaxIdleTimeSeconds": "0"}
_KAFKA_PAUSABLE = {"broker.session.timeout.ms": _DAY_MS}
# A deleted topic's files go at once, instead of during a later round.
_KAFKA_TIDY = {"log.segment.delete.delay.ms": "0"}


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    ack: str
    kind: str
    version: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)
    jvm: str = ""
    fetch: Callable[[], object] = lambda: None
    # The settings of RocketMQ's proxy, if the broker runs inside one.
    proxy: Mapping[str, str] | None = None
    copies: int = 1

    @property
    def syncs(self) -> bool:
        return self.ack == "disk sync"

    def jvm_flags(self, heap: str) -> list[str]:
        return [f"-Xms{heap}", f"-Xmx{heap}", *self.jvm.split()] if self.jvm else []

    def server(self, directory: Path, tools: Tools, settings: Settings) -> Server:
        heap = settings.heap
        match self.kind:
            case "ringmq":
                return Ringmq(tools.ringmq, directory, self._assignments(settings))
            case "rocketmq":
                return self._rocketmq(directory, heap)
            case "kafka":
                return servers.kafka(directory, self.properties, self.jvm_flags(heap))
            case _:
                return servers.nats(directory)

    def describe(self, settings: Settings, tools: Tools) -> dict[str, str]:
        return {
            "version": self.version or _own_version(tools.ringmq),
            "ack": self.ack,
            "settings": " ".join([*self._assignments(settings), *self.jvm_flags(settings.heap)]),
        }

    def _assignments(self, settings: Settings) -> list[str]:
        properties = {**self.properties, **(self.proxy or {})}
        return [
            *(f"{key}={value}" for key, value in properties.items()),
            *(settings.ringmq_flags if self.kind == "ringmq" else ()),
            *([settings.unbatched_flag] if self.name == UNBATCHED else ()),
        ]

    def _rocketmq(self, directory: Path, heap: str) -> Server:
        server = RocketMQ(directory, self.properties, self.jvm_flags(heap), proxy=self.proxy)
        with (directory / "namesrv" / "namesrv.properties").open("a") as configuration:
            configuration.writelines(f"{key}={value}\n" for key, value in _NAMESRV_PAUSABLE.items())
        return server


def _own_version(binary: Path) -> str:
    """The commit of the checkout that the binary lies in, or else what the binary says."""
    for command in ["git", "describe", "--always", "--dirty"], [str(binary), "--version"]:
        answer = subprocess.run(
            command, cwd=binary.parent, capture_output=True, text=True, check=False
        )
        if words := answer.stdout.split():
            return words[-1]
    return "unknown"


def _rocketmq(name: str, title: str, ack: str, flush: str) -> Peer:
    properties = {"flushDiskType": flush, **_ROCKETMQ_LARGE_PULLS, **_BROKER_PAUSABLE}
    return Peer(
        name, title, ack, "rocketmq", ROCKETMQ_VERSION, properties, _ROCKETMQ_JVM, fetch_rocketmq
    )


def _with_proxy(plain: Peer) -> Peer:
    return replace(
        plain,
        properties={**plain.properties, **_PROXY_BROKER},
        fetch=lambda: fetch_rocketmq(proxy=True),
        proxy=_PROXY,
    )


PEERS = {
    peer.name: peer
    for peer in (
        Peer("ringmq", "ringmq", "disk sync", "ringmq", properties=_RETENTION),
        Peer(UNBATCHED, "ringmq, batching off", "disk sync", "ringmq", properties=_RETENTION),
        _rocketmq("rocketmq", "RocketMQ", "page cache", "ASYNC_FLUSH"),
        _rocketmq("rocketmq-sync", "RocketMQ, sync flush", "disk sync", "SYNC_FLUSH"),
        _with_proxy(_rocketmq(PROXY, "RocketMQ's proxy", "page cache", "ASYNC_FLUSH")),
        Peer(
            "kafka",
            "Kafka",
            "page cache",
            "kafka",
            KAFKA_VERSION,
            {**_KAFKA_PAUSABLE, **_KAFKA_TIDY},
            _KAFKA_JVM,
            fetch_kafka,
        ),
        Peer("nats", "NATS JetStream", "page cache", "nats", NATS_VERSION, fetch=fetch_nats),
    )
}
