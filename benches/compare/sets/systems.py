"""Each system with three copies: what its ack promises, and how it is started."""

import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from harness import NameServer, Process, Server, free_port, remoting
from harness.netns import in_loopback_namespace
from harness.ports import VIP_DISTANCE
from harness.rocketmq import rocketmq_command

# isort: split
from suite import servers
from suite.clients import flags
from suite.peers import PEERS, Peer
from suite.tools import DRIVER

from .members import wait_until
from .options import COPIES

_NODES = range(1, COPIES + 1)
_GET_HA_STATUS = 907

_CONTROLLER_MODE = {
    "enableControllerMode": "true",
    "brokerId": "-1",
    "brokerRole": "SLAVE",
    "totalReplicas": str(COPIES),
    "inSyncReplicas": "2",
    "minInSyncReplicas": "2",
    # By default it refuses a send that has queued for 200 ms, where the others let it wait.
    "waitTimeMillsInSendQueue": "5000",
}


def _replicated(name: str, title: str, ack: str, properties: dict[str, str]) -> Peer:
    lone = PEERS[name]
    merged = {**lone.properties, **properties}
    return replace(lone, name=lone.kind, title=title, ack=ack, properties=merged, copies=COPIES)


SYSTEMS = {
    system.name: system
    for system in (
        _replicated("ringmq", "ringmq", "a disk sync on 2 of 3", {}),
        _replicated("nats", "NATS JetStream", "no sync: the page cache of 2 of 3", {}),
        _replicated(
            "kafka",
            "Kafka",
            "no sync: the page cache of all in-sync replicas, at least 2",
            {"min.insync.replicas": "2"},
        ),
        _replicated(
            "rocketmq-sync",
            "RocketMQ",
            "a disk sync on the master, and the page cache of 1 slave",
            _CONTROLLER_MODE,
        ),
    )
}


def start_peer(peer: Peer, directory: Path, heap: str) -> AbstractContextManager[Server]:
    """The result has the addresses to send to, and all the processes."""
    start = {"nats": _nats, "kafka": _kafka, "rocketmq": _rocketmq}[peer.kind]
    return start(peer, directory, heap)


@contextmanager
def _running(processes: Sequence[Process]) -> Iterator[None]:
    """Starts them together, since one may wait for another."""
    with ThreadPoolExecutor(len(processes)) as pool:
        try:
            list(pool.map(Process.start, processes))
            yield
        finally:
            for process in processes:
                process.kill()


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


@contextmanager
def _nats(_peer: Peer, directory: Path, _heap: str) -> Iterator[Server]:
    routes = [f"nats://127.0.0.1:{free_port()}" for _ in _NODES]
    shared = [*flags(routes=",".join(routes)), "--cluster_name=bench"]
    nodes = [
        servers.nats(directory / f"{node}", [*flags(name=f"n{node}", cluster=route), *shared])
        for node, route in enumerate(routes, 1)
    ]
    processes = [node.broker for node in nodes]
    with _running(processes):
        cluster = Server(0, 0, processes)
        cluster.broker_address = ",".join(node.broker_address for node in nodes)
        # A request for a stream goes unanswered until the servers have elected a leader.
        elected = re.compile("JetStream cluster new metadata leader")
        wait_until("a leader", lambda: any(elected.search(it.log.read_text()) for it in processes))
        wait_until("a stream of three replicas", lambda: _takes_sends("nats", cluster))
        yield cluster


@contextmanager
def _kafka(peer: Peer, directory: Path, heap: str) -> Iterator[Server]:
    controller_port, nodes = free_port(), []
    for node in _NODES:
        (home := directory / f"{node}").mkdir()
        jvm_flags = peer.jvm_flags(heap)
        nodes.append(servers.kafka(home, peer.properties, jvm_flags, node, controller_port))
    processes = [node.broker for node in nodes]
    with _running(processes):
        cluster = Server(0, _port(nodes[0].broker_address), processes)
        wait_until("a topic of three replicas", lambda: _takes_sends("kafka", cluster))
        yield cluster


def _takes_sends(protocol: str, cluster: Server) -> bool:
    load = flags(rate=100, producers=1, warmup="0s", duration="100ms", replicas=COPIES)
    command = [str(DRIVER), protocol, *flags(server=cluster.broker_address), *load]
    answer = subprocess.run(command, capture_output=True, check=False, timeout=90)
    return answer.returncode == 0 and json.loads(answer.stdout)["failed"] == 0


@contextmanager
def _rocketmq(peer: Peer, directory: Path, heap: str) -> Iterator[Server]:
    if not in_loopback_namespace():
        raise RuntimeError(
            "RocketMQ's replication port listens on every interface, so it runs only in a network "
            "namespace, and `unshare --net` is not permitted here"
        )
    controller = f"127.0.0.1:{free_port()}"
    controller_settings = {
        "enableControllerInNamesrv": "true",
        "controllerDLegerGroup": "g",
        "controllerDLegerPeers": f"n0-{controller}",
        "controllerDLegerSelfId": "n0",
        "controllerStorePath": str(directory / "controller"),
    }
    name_server = NameServer(directory, controller_settings, ["-Xmx512m"])
    shared = {"namesrvAddr": name_server.address, "controllerAddr": controller, **peer.properties}
    brokers = dict(
        _rocketmq_broker(directory / f"{node}", shared, peer.jvm_flags(heap)) for node in _NODES
    )
    with _running([name_server]), _running(list(brokers.values())):
        wait_until("two slaves to be in sync", lambda: _slaves_in_sync(name_server) == COPIES - 1)
        master = _master_port(name_server)
        # The harness takes the last process for the broker.
        processes = [brokers[port] for port in sorted(brokers, key=lambda port: port == master)]
        yield Server(name_server.port, master, [name_server, *processes])


def _rocketmq_broker(
    directory: Path, shared: dict[str, str], jvm_flags: Sequence[str]
) -> tuple[int, Process]:
    port = free_port([VIP_DISTANCE, 1])
    settings = {
        "brokerClusterName": "DefaultCluster",
        "brokerName": "broker-a",
        "storePathRootDir": str(directory / "data"),
        "listenPort": str(port),
        "haListenPort": str(port + 1),
        **dict.fromkeys(("bindAddress", "brokerIP1", "brokerIP2"), "127.0.0.1"),
        **shared,
    }
    command = rocketmq_command("broker", directory, settings, jvm_flags)
    return port, Process(command, "boot success", directory / "broker.log")


def _master_port(name_server: NameServer) -> int:
    # The answer is not JSON: the brokers' ids are keys without quotes.
    brokers = remoting.ask(name_server.address, remoting.GET_CLUSTER, {}).body.decode()
    master = re.search(r'[{,]"?0"?:"127\.0\.0\.1:(\d+)"', brokers)
    if master is None:
        raise OSError("the name server lists no master")
    return int(master[1])


def _slaves_in_sync(name_server: NameServer) -> int:
    reply = remoting.ask(f"127.0.0.1:{_master_port(name_server)}", _GET_HA_STATUS, {})
    return int(json.loads(reply.body)["inSyncSlaveNums"]) if reply.code == 0 else 0
