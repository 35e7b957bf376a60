"""A replica set under load, from its start to its last audit."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from cluster.support.hosts import Network
from grpc_api.support.waiting import PATIENCE_SECONDS, wait_until
from harness import remoting

from . import audit
from .audit import Stored
from .balancer import balancer
from .events import QUEUES, Client, consumer, producer
from .members import BROKER_PORT, GRPC_PORT, NAMESRV_PORT, Member, ReplicaSet
from .senders import Driver, Probe

_ATTRIBUTES = {
    "produce": "+message.type=NORMAL",
    "repeat": "+dedup.window=3600s",
    "transact": "+message.type=TRANSACTION",
}
# A client at its defaults may wait for two polls of 30 s, or for a popped message to be visible.
_CLIENT_PATIENCE_SECONDS = 3 * PATIENCE_SECONDS


@dataclass(frozen=True)
class Site:
    """Where trials run, and the ringmq that they test."""

    network: Network
    folder: Path
    binary: Path


class Trial(ExitStack):
    """Its processes end with its `with` block."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__()
        self.site = site
        self.folder = site.folder / name
        self.clients: list[Client] = []
        self.probes: dict[Member, Client] = {}
        # A balancer's host, which clients then dial in place of the members.
        self._shared_host: str | None = None
        self._senders: list[Driver | Probe] = []

    def start_set(self, *flags: str, binary: Path | None = None, is_shared: bool = False) -> None:
        host = self.site.network.add_host() if is_shared else None
        if host:
            self._shared_host = host.address
            flags += (f"--shared-address={host.address}",)
        binary = binary or self.site.binary
        self.set = ReplicaSet(self.site.network, binary, self.folder, self, flags)
        if host:
            haproxy = balancer(host, self.set.members, self.folder)
            self.callback(haproxy.kill)
            haproxy.start()

    @property
    def producers(self) -> list[Client]:
        return [client for client in self.clients if client.produces]

    @property
    def consumers(self) -> list[Client]:
        return [client for client in self.clients if not client.produces]

    def start_probe(self, member: Member, pause: float = 0.01) -> Client:
        client = self.probes[member] = producer(f"probe-{len(self.probes)}")
        self._add([client])
        probe = Probe(f"{member.host.address}:{BROKER_PORT}", client, pause)
        self.callback(probe.stop_sending)
        self._senders.append(probe)
        return client

    def start_driver(
        self, library: str, clients: Sequence[Client], pause: float = 0.02, poll: float = 0
    ) -> None:
        """A `poll` of 0 leaves the library at its defaults."""
        self._add(clients)
        port = GRPC_PORT if library.startswith("grpc") else NAMESRV_PORT
        addresses = f"{self._shared_host}:{port}" if self._shared_host else self.set.addresses(port)
        driver = Driver(library, addresses, clients, pause, poll, self.folder / f"{library}.log")
        self.callback(driver.close)
        self._senders.append(driver)

    def start_pair(self, library: str, poll: float = 0, more: Sequence[Client] = ()) -> None:
        """A producer, and a consumer of its topic."""
        pair = [producer(library), consumer(library, f"{library}-readers")]
        self.start_driver(library, [*pair, *more], poll=poll)

    def _add(self, clients: Sequence[Client]) -> None:
        with closing(remoting.Client(self._leader_address())) as leader:
            for client in clients:
                if client.produces:
                    fields = {**remoting.create_topic(client.topic).fields}
                    fields["attributes"] = _ATTRIBUTES[client.role]
                    leader.call(remoting.Request(remoting.UPDATE_TOPIC, fields))
                    continue
                # As a group has that has run before. A new one learns its route at the first poll.
                leader.call(remoting.create_topic(f"%RETRY%{client.name}"))
                # Otherwise a new group starts at the end.
                for queue in range(QUEUES):
                    fields = {**remoting.commit(client.name, client.topic, 0).fields}
                    leader.call(
                        remoting.Request(remoting.COMMIT_OFFSET, fields | {"queueId": queue})
                    )
        self.clients += clients

    def _leader_address(self) -> str:
        return f"{self.set.leader().host.address}:{BROKER_PORT}"

    def wait_for_probe(self, members: Sequence[Member]) -> None:
        """Until one of these members acknowledges a send that begins from now on."""
        now, probes = time.time(), [self.probes[each] for each in members if each in self.probes]
        wait_until(
            lambda: f"an ack for one of {probes}: {self.set.statuses()}",
            lambda: any(probe.has_ack_since(now) for probe in probes),
        )

    def wait_for_clients(self) -> None:
        """Until every producer has a new ack, and every consumer has had a delivery."""
        now = time.time()

        def idle() -> list[Client]:
            producers = [each for each in self.producers if not each.has_ack_since(now)]
            return producers + [each for each in self.consumers if not each.deliveries]

        wait_until(lambda: f"{idle()} to work", lambda: not idle(), _CLIENT_PATIENCE_SECONDS)

    def audit(self) -> dict[str, Stored]:
        """Checks every ack so far against the leader's store, and returns that by topic."""
        address, topics = self._leader_address(), {}
        for client in self.producers:
            acks = client.acks.copy()
            topics[client.topic] = audit.read_topic(address, client.topic)
            audit.check_store(client, acks, topics[client.topic])
        return topics

    def stop_sending(self) -> None:
        for sender in self._senders:
            sender.stop_sending()
        wait_until(
            "the producers to stop",
            lambda: all(client.has_stopped for client in self.producers),
            _CLIENT_PATIENCE_SECONDS,
        )

    def finish(self) -> dict[str, Stored]:
        """Ends the load. Consumers must get all that was promised, and members must agree."""
        self.wait_for_clients()
        self.stop_sending()
        for client in self.consumers:
            source = next(each for each in self.producers if each.topic == client.topic)
            audit.wait_for_deliveries(source, client, _CLIENT_PATIENCE_SECONDS)
        topics = self.audit()
        for client in self.consumers:
            audit.check_deliveries(client, topics[client.topic])
        for member in self.set.others(self.set.leader()):
            self.set.make_leader(member)
            assert self.audit() == topics, f"{member} holds other messages"
        self.set.wait_until_all_vote()
        for member in self.set.members:
            member.kill()
        for member in self.set.members:
            verify = [str(member.binary), "store", "verify", f"--data-dir={member.data}"]
            ran = subprocess.run(verify, capture_output=True, text=True, check=False)
            assert ran.returncode == 0, f"{member}: {ran.stdout}{ran.stderr}"
        for client in self.producers:
            counts = f"{len(client.acks)} acknowledged, {len(client.failures)} failed"
            print(f"{client.name}: {counts}, {len(audit.doubled(topics[client.topic]))} doubled")
        return topics
