"""The move from Apache RocketMQ to ringmq under load, as docs/guides/migrating.md tells it."""

from collections.abc import Callable, Sequence

from grpc_api.support.waiting import wait_until
from harness import RocketMQ
from runner.brokers import ROCKETMQ_JVM_FLAGS, ROCKETMQ_PROPERTIES

from .support.drain import Drain
from .support.scenario import READ_AND_WRITE, READ_ONLY, Scenario, Step
from .support.traffic import Sender, Traffic
from .support.unfinished import UnfinishedWork

OLD, NEW = "old", "new"
_GROUPS = ("billing", "absent")


class Migration(Scenario):
    def plan(self, is_chosen: Callable[[Step], bool]) -> Sequence[Step]:
        steps = [
            self.start_on_rocketmq,
            self.join_and_import,
            self.serve_one_topic_from_both,
            self.stop_the_old_brokers_writes,
            self.let_its_work_run_out,
            self.stop_the_old_broker,
            self.audit,
        ]
        # Each needs all those before it.
        while steps and not is_chosen(steps[-1]):
            steps.pop()
        return steps

    def start_on_rocketmq(self) -> None:
        properties = {**ROCKETMQ_PROPERTIES, "brokerName": OLD}
        self.old = RocketMQ(self.folder / OLD, properties, ROCKETMQ_JVM_FLAGS, ROCKETMQ_JVM_FLAGS)
        self.cleanup.enter_context(self.old)
        self.namesrv_address = self.old.namesrv_address
        self.remoting = self.start_driver("cluster")

        self.mqadmin(f"updateTopic -b {self.old.broker_address} -t orders -r 3 -w 3")
        for group in _GROUPS:
            self.mqadmin(f"updateSubGroup -b {self.old.broker_address} -g {group} -r 7")
        self.await_route("orders", {OLD: READ_AND_WRITE})
        producer = self.producer("orders")
        senders = [Sender(producer, "orders") for _ in range(4)]
        # RocketMQ starts a new group at the end of a queue that was empty a moment before.
        wait_until(
            "a message in each queue",
            lambda: len({ack.place.queue for ack in senders[0].acks[:] if ack.place}) == 3,
        )
        self.traffic = Traffic([self.consumer("orders", "billing")], senders)

        self.traffic.await_flow([self.old.broker_address], senders)

    def join_and_import(self) -> None:
        self.new = self.join(NEW)
        assert self.route("orders") == {OLD: READ_AND_WRITE}

        report = self.ringmq(f"import --from {self.namesrv_address}")

        assert (report["sources"], report["targets"]) == ([OLD], [NEW]), report
        results = {(item["kind"], item["name"]): item["result"] for item in report["items"]}
        for item in (("topic", "orders"), *(("group", group) for group in _GROUPS)):
            assert results[item] == "created", report
        assert report["not_carried"], report
        settings = self.mqadmin("getConsumerConfig -g billing").replace(" ", "")
        assert settings.count("retryMaxTimes=7") == 2, settings

    def serve_one_topic_from_both(self) -> None:
        self.await_route("orders", {OLD: READ_AND_WRITE, NEW: READ_AND_WRITE})

        addresses = [self.old.broker_address, self.new.broker_address]
        self.traffic.await_flow(addresses, self.traffic.senders)
        self.traffic.await_delivery()

    def stop_the_old_brokers_writes(self) -> None:
        self.work = UnfinishedWork(self, self.traffic, OLD, self.old.broker_address, "absent")

        def is_left_alone() -> bool:
            # The broker's next full registration opens its routes again.
            if self.route("orders") != {OLD: READ_ONLY, NEW: READ_AND_WRITE}:
                self.mqadmin(f"wipeWritePerm -b {OLD}")
                return False
            acks = self.traffic.senders[0].acks[-20:]
            return {ack.place and ack.place.address for ack in acks} == {self.new.broker_address}

        wait_until("sends to go to the new broker alone", is_left_alone)

    def let_its_work_run_out(self) -> None:
        drain = Drain(self, OLD)
        drain.await_progress("the work", lambda left: left["backlog"] and left["transactions"])

        self.work.producer.decide(self.work.half)
        self.work.let_the_retry_succeed()
        self.work.read_backlog()

        drain.await_safety()

    def stop_the_old_broker(self) -> None:
        # It stays off, so the audit misses whatever the command has overlooked.
        self.old.kill()

        self.await_route("orders", {NEW: READ_AND_WRITE})
        self.traffic.await_flow([self.new.broker_address], self.traffic.senders)

    def audit(self) -> None:
        print(self.traffic.finish())
        failures = [failure for sender in self.traffic.senders for failure in sender.failures]
        assert not failures, failures[:3]
