"""Several sets under their own name server, with no JVM on the server side."""

import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from cluster.support.scenario import Step
from grpc_api.support.waiting import PATIENCE_SECONDS, wait_until
from harness import Process
from harness.rocketmq import rocketmq_command
from runner.brokers import ROCKETMQ_JVM_FLAGS, ROCKETMQ_PROPERTIES

from .support import audit
from .support.events import Client, consumer, producer
from .support.members import GRPC_PORT, NAMESRV_PORT, ReplicaSet
from .support.senders import Driver
from .support.trial import Site

_ADMIN_SECRET, _APP_SECRET = "not-a-real-admin-secret", "not-a-real-app-secret"
# A client at its defaults may wait for two polls of 30 s.
_PATIENCE_SECONDS = 3 * PATIENCE_SECONDS
_DENIED = 5
_DEFINITIONS = """
topic = [
    { name = "java5", queues = 2 },
    { name = "go", queues = 2 },
    { name = "grpc-java", queues = 2 },
    { name = "journal", queues = 6, static = true },
    { name = "ledger", queues = 6, static = true, attributes."message.type" = "FIFO" },
]
group = [{ name = "ledger-readers", ordered = true }]

[[user]]
name = "app"
initial-secret-file = "app.secret"
rule = [{ resource = "*", allow = ["pub", "sub"] }]

[[user]]
name = "intern"
initial-secret-file = "app.secret"
rule = [{ resource = "Topic:*", allow = ["pub"] }]
"""


class SeveralSets:
    def __init__(self, site: Site, cleanup: ExitStack) -> None:
        self._site, self._cleanup = site, cleanup
        self._folder = site.folder / "several-sets"
        self._sets: dict[str, ReplicaSet] = {}
        self._pairs: list[tuple[Client, Client]] = []
        self._drivers: list[Driver] = []

    def steps(self) -> Sequence[Step]:
        """Each needs all those before it."""
        return [
            self.two_sets_form_a_cluster_from_a_file,
            self.a_third_set_is_added_and_gets_queues,
            self.the_leader_of_the_name_servers_is_killed,
            self.a_user_is_revoked_while_a_set_is_down,
            self.a_set_is_drained_and_removed,
            self.the_cluster_has_delivered_every_ack_and_kept_order,
            self.a_rocketmq_broker_registers_and_serves_beside_the_sets,
        ]

    def _start_set(self, name: str, role: str) -> None:
        flags = [role, f"--broker-name={name}", "--access-control", "--stop-grace=1s"]
        flags += [f"--admin-secret-file={self._folder / 'admin.secret'}"]
        site, folder = self._site, self._folder / name
        self._sets[name] = ReplicaSet(
            site.network, site.binary, folder, self._cleanup, flags, _ADMIN_SECRET
        )

    def _name_servers(self) -> str:
        return self._sets["a"].addresses(NAMESRV_PORT)

    def _run(
        self, words: str, user: str = "admin", server: str = ""
    ) -> "subprocess.CompletedProcess[str]":
        secret = self._folder / ("admin.secret" if user == "admin" else "app.secret")
        command = [str(self._site.binary), *words.split(), "--json", f"--user={user}"]
        command += [f"--secret-file={secret}", f"--server={server or self._name_servers()}"]
        ran = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=2 * _PATIENCE_SECONDS
        )
        with (self._folder / "commands.log").open("a") as log:
            print(f"$ {words}\n{ran.stdout}{ran.stderr}", file=log)
        return ran

    def _ringmq(self, words: str) -> Any:
        ran = self._run(words)
        assert ran.returncode == 0, f"{words}: {ran.stderr}"
        return json.loads(ran.stdout.splitlines()[-1])

    def _wait_for_states(self, expected: Mapping[str, str]) -> None:
        def states() -> dict[str, str]:
            rows = json.loads(self._run("cluster status").stdout or "[]")
            return {row["broker"]: row["state"] for row in rows}

        wait_until(lambda: f"{expected}, not {states()}", lambda: states() == expected)

    def _queues_of(self, topic: str) -> list[Any]:
        return list(self._ringmq(f"topic describe {topic}")["offsets"])

    def _start_pairs(self, library: str, pairs: Sequence[tuple[Client, Client]]) -> None:
        port = GRPC_PORT if library.startswith("grpc") else NAMESRV_PORT
        clients = [client for pair in pairs for client in pair]
        log = self._folder / f"{library}.log"
        addresses, credentials = self._sets["a"].addresses(port), ("app", _APP_SECRET)
        driver = Driver(library, addresses, clients, 0.05, 1, log, credentials)
        self._cleanup.callback(driver.close)
        self._drivers.append(driver)
        self._pairs += pairs

    def _wait_for_acks(self) -> None:
        now = time.time()

        def idle() -> list[Client]:
            return [source for source, _ in self._pairs if not source.has_ack_since(now)]

        wait_until(lambda: f"{idle()} to send", lambda: not idle(), _PATIENCE_SECONDS)

    def _wait_for_messages_on(self, broker: str, topic: str) -> None:
        def count() -> int:
            return sum(row["end"] for row in self._queues_of(topic) if row["broker"] == broker)

        before = count()
        wait_until(f"sends to {topic} on {broker}", lambda: count() > before, _PATIENCE_SECONDS)

    def _audit(self) -> None:
        for driver in self._drivers:
            driver.stop_sending()
        wait_until(
            "the producers to stop",
            lambda: all(source.has_stopped for source, _ in self._pairs),
            _PATIENCE_SECONDS,
        )
        for source, reader in self._pairs:
            audit.wait_for_deliveries(source, reader, _PATIENCE_SECONDS)
            if source.role == "order":
                audit.check_order(reader)
            print(f"{source}, {reader}")
        for driver in self._drivers:
            driver.close()
        self._pairs, self._drivers = [], []

    def two_sets_form_a_cluster_from_a_file(self) -> None:
        self._folder.mkdir()
        for name, secret in (("admin", _ADMIN_SECRET), ("app", _APP_SECRET)):
            (self._folder / f"{name}.secret").touch(0o600)
            (self._folder / f"{name}.secret").write_text(secret)
        (self._folder / "definitions.toml").write_text(_DEFINITIONS)
        self._start_set("a", f"--accept-brokers={self._site.network.address}/24")
        self._start_set("b", f"--namesrv={self._name_servers()}")
        self._wait_for_states({"a": "serving", "b": "serving"})

        assert self._ringmq(f"apply {self._folder / 'definitions.toml'}")
        assert not self._ringmq(f"apply {self._folder / 'definitions.toml'}")

        def plain(topic: str) -> tuple[Client, Client]:
            return producer(topic), consumer(topic, f"{topic}-readers")

        def ordered(topic: str) -> tuple[Client, Client]:
            return producer(topic, "order"), Client("consume-in-order", topic, f"{topic}-readers")

        self._start_pairs("java5", [plain("java5"), ordered("journal")])
        self._start_pairs("go", [plain("go")])
        self._start_pairs("grpc-java", [plain("grpc-java"), ordered("ledger")])
        self._wait_for_acks()
        wait_until(
            lambda: f"deliveries: {self._pairs}",
            lambda: all(reader.deliveries for _, reader in self._pairs),
            _PATIENCE_SECONDS,
        )

    def a_third_set_is_added_and_gets_queues(self) -> None:
        self._start_set("c", f"--namesrv={self._name_servers()}")

        added = self._ringmq("cluster add-broker c")

        assert [move["to"] for move in added["moves"]] == ["c"] * 4, added
        for topic in ("java5", "journal", "ledger"):
            self._wait_for_messages_on("c", topic)

    def the_leader_of_the_name_servers_is_killed(self) -> None:
        leader = self._sets["a"].leader()

        leader.kill()

        self._sets["a"].leader()
        self._wait_for_states(dict.fromkeys("abc", "serving"))
        self._wait_for_acks()
        leader.start()
        self._sets["a"].wait_until_all_vote()
        self._wait_for_states(dict.fromkeys("abc", "serving"))

    def a_user_is_revoked_while_a_set_is_down(self) -> None:
        down = self._sets["c"]

        def send_as(user: str) -> int:
            words = "send scratch x --broker c"
            return self._run(words, user, down.addresses(NAMESRV_PORT)).returncode

        self._ringmq("topic create scratch --queues 1")
        assert send_as("intern") == 0
        for member in down.members:
            member.kill()
        self._wait_for_states({"a": "serving", "b": "serving", "c": "down"})

        for words in ("user delete intern", "topic delete scratch", "topic create scratch -q 3"):
            ran = self._run(words)
            assert ran.returncode == 0 and "c was not reached" in ran.stderr, ran
        for member in down.members:
            member.start()

        def is_back() -> bool:
            assert send_as("intern") != 0
            return send_as("app") == 0

        wait_until("the set to take sends", is_back)
        assert send_as("intern") == _DENIED
        on_c = [row["end"] for row in self._queues_of("scratch") if row["broker"] == "c"]
        assert (len(on_c), sum(on_c)) == (3, 1), on_c
        self._wait_for_acks()

    def a_set_is_drained_and_removed(self) -> None:
        assert self._ringmq("cluster remove-broker b")["removed"]

        # It stays off, so the audit misses whatever the command has overlooked.
        for member in self._sets["b"].members:
            member.kill()
        self._wait_for_states({"a": "serving", "c": "serving"})
        self._wait_for_acks()

    def the_cluster_has_delivered_every_ack_and_kept_order(self) -> None:
        self._audit()

    def a_rocketmq_broker_registers_and_serves_beside_the_sets(self) -> None:
        host, folder = self._site.network.address, self._folder / "rocketmq"
        settings = {
            **ROCKETMQ_PROPERTIES,
            **dict.fromkeys(("bindAddress", "brokerIP1", "brokerIP2"), host),
            "brokerName": "old",
            "namesrvAddr": self._name_servers(),
            "storePathRootDir": str(folder / "data"),
        }
        command = rocketmq_command("broker", folder, settings, ROCKETMQ_JVM_FLAGS)
        old = Process(command, "boot success", folder / "broker.log")
        self._cleanup.callback(old.kill)
        old.start()
        self._wait_for_states(dict.fromkeys(("a", "c", "old"), "serving"))
        self._ringmq("topic create mixed --queues 2")
        wait_until("its route", lambda: len(self._queues_of("mixed")) == 6)
        self._ringmq("group create mixed-readers")
        self._ringmq("group reset mixed-readers --topic mixed --to start")

        self._start_pairs("java5", [(producer("mixed"), consumer("mixed", "mixed-readers"))])

        for broker in ("old", "a"):
            self._wait_for_messages_on(broker, "mixed")
        self._audit()
        old.kill()
        self._wait_for_states({"a": "serving", "c": "serving", "old": "down"})
