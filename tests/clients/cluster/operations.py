"""Three ringmq brokers, each on a host of its own, through what happens to a cluster.

`events` is an ordinary topic, which Remoting and gRPC clients both write and both read. `orders` is
a static topic. Their traffic runs from the first step to the last.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from grpc_api.support.message import Message
from grpc_api.support.waiting import PATIENCE_SECONDS, wait_until
from harness import NameServer, Ringmq
from harness.remoting import UPDATE_TOPIC, ask
from runner.brokers import ROCKETMQ_JVM_FLAGS

from .support.audit import Record
from .support.clients import Consumer, Producer
from .support.drain import Drain, only_retries_are_left
from .support.hosts import Network
from .support.ordered import OrderedTraffic
from .support.scenario import READ_AND_WRITE, READ_ONLY, Scenario, Step
from .support.traffic import Sender, Traffic
from .support.unfinished import UnfinishedWork

A, B, C = ALL = ("broker-a", "broker-b", "broker-c")
# The name server forgets a silent broker after 20 s, so this tells a withdrawal from an expiry.
_PROMPT_SECONDS = 12


class Operations(Scenario):
    def plan(self, is_chosen: Callable[[Step], bool]) -> Sequence[Step]:
        steps = [
            self.move_a_queue,
            self.rebalance,
            self.remap_with_mqadmin,
            self.run_the_load_generator_through_a_move,
            self.kill_a_broker,
            self.cut_a_broker_off,
            self.stop_the_name_server,
            self.stop_a_broker,
            self.drain_a_node,
        ]
        return [self.start_two_nodes, self.add_a_node, *filter(is_chosen, steps), self.audit]

    def start_two_nodes(self) -> None:
        network = Network(self.cleanup)
        self.hosts = {name: network.add_host() for name in ALL}
        scan = {"scanNotActiveBrokerInterval": "500"}
        self.namesrv = NameServer(self.folder, scan, ROCKETMQ_JVM_FLAGS, host=network.address)
        self.namesrv_address = self.namesrv.address
        self.cleanup.callback(self.namesrv.kill)
        self.namesrv.start()
        self.brokers: dict[str, Ringmq] = {n: self.join(n, host=self.hosts[n]) for n in (A, B)}
        self.remoting, self.grpc = self.start_driver("cluster"), self.start_driver("java")

        self.ringmq("topic create events --queues 2")
        self.ringmq("topic create orders --queues 6 --static")
        for group in ("remoting", "grpc"):
            self.ringmq(f"group create {group}")
        self._await_members(A, B)
        endpoints = ";".join(str(self.brokers[name].grpc_address) for name in (A, B))
        consumers = [
            self.consumer("events", "remoting"),
            Consumer(self.grpc, endpoints, "events", "grpc"),
        ]
        self.remoting_sender = Sender(self.producer("events"), "remoting")
        self.grpc_sender = Sender(Producer(self.grpc, endpoints, "events"), "grpc")
        self.events = Traffic(consumers, [self.remoting_sender, self.grpc_sender])
        self.orders = OrderedTraffic(self, "orders", 6)

        self._await_steady_flow(A, B)
        assert Counter(self._owners(self.orders).values()) == {A: 3, B: 3}

    def add_a_node(self) -> None:
        self.brokers[C] = self.join(C, host=self.hosts[C])
        assert self._states() == dict.fromkeys(ALL, "serving")
        assert C not in self.route("events")

        self.ringmq(f"topic create events --queues 2 --broker {C}")

        self._await_full_service(C)
        self.events.await_delivery()

    def move_a_queue(self) -> None:
        before = self._owners(self.orders)

        with self.orders.moving():
            self.ringmq(f"topic move orders --queue 0 --to {C}")

        assert self._owners(self.orders) == {**before, 0: C}

    def rebalance(self) -> None:
        with self.orders.moving():
            self.ringmq("cluster rebalance")

        assert Counter(self._owners(self.orders).values()) == dict.fromkeys(ALL, 2)
        self.orders.read_from_the_start()

    def remap_with_mqadmin(self) -> None:
        self.mqadmin(f"updateStaticTopic -t payments -qn 2 -b {A}")
        payments = OrderedTraffic(self, "payments", 2)
        assert self._owners(payments) == {0: A, 1: A}

        with payments.moving():
            self.mqadmin(f"remappingStaticTopic -t payments -b {B},{C}")

        assert sorted(self._owners(payments).values()) == [B, C]
        payments.read_from_the_start()
        print(payments.finish())
        for consumer in payments.consumers:
            consumer.close()
        self.ringmq("topic delete payments --yes")

    def run_the_load_generator_through_a_move(self) -> None:
        self.ringmq(f"topic create load-0 --queues 4 --static --broker {A} --broker {B}")
        result = self.folder / "load.json"
        options = f"--topic-prefix load --mode fifo --rate 300 --size 64 --json {result}"
        times = "--warmup 0s --duration 15s --timeout 30s"
        load = self.launch(self.binary.with_name("ringmq-loadgen"), f"{options} {times}")

        def has_begun() -> bool:
            assert load.running, str(load)
            return all(row["messages"] for row in self.ringmq("topic describe load-0")["offsets"])

        wait_until("the first messages", has_begun)
        self.ringmq(f"topic move load-0 --queue 1 --to {C}")
        load.wait()

        figures = json.loads(result.read_text())
        assert all(figures["acked_by_broker"].get(name) for name in ALL), str(load)
        assert figures["received"] >= figures["acked"], str(load)
        assert not any(figures[each] for each in ("lost", "reordered", "duplicated")), str(load)
        self.ringmq("topic delete load-0 --yes")

    def kill_a_broker(self) -> None:
        self.brokers[A].kill()

        self._await_members(B, C, seconds=_PROMPT_SECONDS)
        self._await_service_without(A)

        self.brokers[A].start()
        self._await_full_service(A)

    def cut_a_broker_off(self) -> None:
        # It falls due in the cut, and answers a poll that the gRPC consumer then gives up on.
        timer = Message("events", b"into the cut", deliver_at=int(time.time()) + 3)
        place = self.remoting_sender.producer.send(timer, B).place
        self.events.extras.append(Record(timer.body, place))

        self.hosts[B].cut_off()

        # Clients must get by while the routes still name it, and afterwards.
        self._await_service_without(B)
        self._await_members(A, C)
        self._await_service_without(B)

        self.hosts[B].connect()
        self._await_full_service(B)
        self.events.await_delivery()

    def stop_the_name_server(self) -> None:
        # A broker recalls only the last route that it was asked for.
        for name in ALL:
            self._await_route_at(name, ALL)

        self.namesrv.kill()

        self.events.await_flow(self._addresses(*ALL), [self.remoting_sender])
        self._await_new_grpc_producer(A, ALL)
        self.orders.await_each_queue()
        queues = {"readQueueNums": 1, "writeQueueNums": 1, "perm": READ_AND_WRITE}
        created = ask(self.brokers[B].broker_address, UPDATE_TOPIC, {"topic": "news", **queues})
        assert created.code == 0, created

        self.namesrv.start()
        self.await_route("news", {B: READ_AND_WRITE})
        self._await_full_service(A)

    def stop_a_broker(self) -> None:
        assert self.brokers[C].broker.stop() == 0

        self._await_members(A, B, seconds=_PROMPT_SECONDS)
        self._await_service_without(C)

        self.brokers[C].start()
        self._await_full_service(C)

    def drain_a_node(self) -> None:
        self.ringmq(f"topic move orders --queue 0 --to {C}")
        self.ringmq("group create absent")
        work = UnfinishedWork(self, self.events, C, self.brokers[C].broker_address, "absent")
        next_hour = int(time.time()) + 3_600
        far = work.producer.send(Message("events", b"recalled", deliver_at=next_hour), C)

        drain = Drain(self, C)

        left = drain.await_progress("its first report", lambda left: left["draining"])
        assert left["backlog"] and left["timers"] and left["transactions"] == 1, left
        assert datetime.fromisoformat(left["last_timer_due_at"]).timestamp() == next_hour, left
        self.await_route("events", {A: READ_AND_WRITE, B: READ_AND_WRITE, C: READ_ONLY})
        assert self._states() == {A: "serving", B: "serving", C: "draining"}
        assert C not in self._owners(self.orders).values()
        self._await_service_without(C)

        work.producer.recall(far)
        work.producer.commit(work.half)
        work.read_backlog()
        drain.await_progress("only the retry to be left", only_retries_are_left)
        work.let_the_retry_succeed()
        drain.await_safety()

        # It stays off, so the audit misses whatever the command has overlooked.
        assert self.brokers[C].broker.stop() == 0
        self._await_members(A, B)
        self._await_steady_flow(A, B)
        self.orders.await_each_queue()

    def audit(self) -> None:
        print(self.events.finish())
        print(self.orders.finish())
        # It may try other brokers, so it has no reason ever to give up.
        assert not self.remoting_sender.failures, self.remoting_sender.failures[:3]

    def _await_members(self, *names: str, seconds: float = PATIENCE_SECONDS) -> None:
        self.await_route("events", dict.fromkeys(names, READ_AND_WRITE), seconds)

    def _await_steady_flow(self, *names: str) -> None:
        self.events.await_flow(self._addresses(*names), [self.remoting_sender, self.grpc_sender])

    def _await_service_without(self, absent: str) -> None:
        remaining = [name for name in ALL if name != absent]
        self.events.await_flow(self._addresses(*remaining), [self.remoting_sender])
        # Its route may be 30 s old, and so lack a broker that has just come.
        acks = self.grpc_sender.acks
        goal = len(acks) + 10
        wait_until("the gRPC producer to carry on", lambda: len(acks) >= goal)

    def _await_full_service(self, newcomer: str) -> None:
        self._await_members(*ALL)
        self.events.await_flow(self._addresses(*ALL), [self.remoting_sender])
        self._await_new_grpc_producer(newcomer, ALL)
        self.orders.await_each_queue()

    def _await_new_grpc_producer(self, entry: str, names: Sequence[str]) -> None:
        """A producer that knows of one broker reaches them all. An old one takes 30 s to learn."""
        broker = self.brokers[entry]
        self._await_route_at(entry, names)
        sender = Sender(Producer(self.grpc, str(broker.grpc_address), "events"), "new-grpc")
        self.events.senders.append(sender)
        self.events.await_flow(self._addresses(*names), [sender])
        sender.stop()
        sender.producer.close()

    def _await_route_at(self, entry: str, names: Sequence[str]) -> None:
        address = self.brokers[entry].namesrv_address
        wait_until(
            f"{entry} to know of {names}", lambda: set(self.route("events", address)) == set(names)
        )

    def _addresses(self, *names: str) -> list[str]:
        return [self.brokers[name].broker_address for name in names]

    def _owners(self, traffic: OrderedTraffic) -> dict[int, str]:
        names = {broker.broker_address: name for name, broker in self.brokers.items()}
        return {queue: names[address] for queue, address in traffic.await_each_queue().items()}

    def _states(self) -> dict[str, str]:
        return {row["broker"]: row["state"] for row in self.ringmq("cluster status")}
