"""Lag in the console, against the commands: with real consumers, and across brokers."""

import re
from contextlib import closing
from pathlib import Path

from fixture import BINARY, SMALL_BROKER, ConsoleTest, id_of, send_to
from playwright.sync_api import expect

from harness import ROCKETMQ_VERSION, Process, Ringmq, class_path, java_command, remoting


class Lag(ConsoleTest):
    def start_java_consumers(self) -> None:
        libraries = class_path(f"org.apache.rocketmq:rocketmq-tools:{ROCKETMQ_VERSION}")
        java = java_command(self.folder / "java", libraries, ["-XX:TieredStopAtLevel=1"])
        source = Path(__file__).with_name("Consumers.java")
        command = [*java, str(source), self.broker.namesrv_address]
        consumers = Process(command, "^ready", self.folder / "java.log")
        self.addCleanup(consumers.kill)
        consumers.start()

    def test_the_console_and_the_commands_agree_on_java_push_consumers(self) -> None:
        client = self.start()
        client.call(remoting.create_topic("orders"))
        poisoned = {(2, 2), (3, 29)}
        for queue, offset in ((queue, offset) for queue in range(4) for offset in range(30)):
            tag = "poison" if (queue, offset) in poisoned else "paid"
            client.call(
                send_to(queue, "orders", "m", TAGS=tag, UNIQ_KEY=id_of(30 * queue + offset))
            )
        self.start_java_consumers()
        self.page.goto(self.url + "#/groups")
        expect(self.column("Group")).to_have_text(["billing", "caches", "stock"])
        expect(self.column("Lag")).to_have_text(["29", "0", "0"])
        rows = self.command("group lag --topic orders")
        lags = {row["group"]: row["lag"] for row in rows}
        self.assertEqual(lags, {"billing": 29, "caches": None, "stock": 0})
        self.follow("billing")
        queues = self.page.locator("tbody tr", has_text=re.compile("^orders, queue"))
        expect(queues.locator('[data-label="Lag"]')).to_have_text(["0", "0", "28", "1"])
        lagging = self.command("group describe billing")["lagging_queues"]
        self.assertEqual([row["head"] for row in lagging], [id_of(62), id_of(119)])
        for row in lagging:
            self.assertEqual(row["member"], "127.0.0.1@billing")
            for text in [row["head"], row["member"], row["why"], "1 try"]:
                expect(queues.nth(row["queue"])).to_contain_text(text)
        self.screenshot("why")
        self.follow(id_of(62))
        expect(self.row("billing").locator(".badge")).to_have_text("in flight")

    def test_a_cluster_lists_its_brokers_and_adds_up_a_groups_lag(self) -> None:
        first = self.start("--broker-name=a", "--accept-brokers=127.0.0.0/8")
        flags = [*SMALL_BROKER, "--broker-name=b", f"--namesrv={self.broker.namesrv_address}"]
        other = self.enterContext(Ringmq(BINARY, self.folder / "b", flags))
        self.consoles.add(other.http_address)
        self.page.goto(self.url + "#/cluster")
        expect(self.column("Broker", "Brokers")).to_have_text(["a", "b"])
        expect(self.column("State", "Brokers")).to_have_text(["up", "up"])
        self.screenshot("cluster")
        self.command("topic create orders")
        with closing(remoting.Client(other.broker_address)) as second:
            for client, messages in [(first, 3), (second, 8)]:
                client.call_each(remoting.send("orders", "m") for _ in range(messages))
                client.call(remoting.commit("billing", "orders", 1))
        self.follow("b")
        expect(self.page.get_by_role("heading", name="b", exact=True)).to_be_visible()
        self.page.goto(self.url + "#/group?group=billing")
        expect(self.column("Lag", "Lag in the cluster")).to_have_text(["2", "7"])
        total = self.command("group describe billing")["lag"]
        expect(
            self.page.get_by_role("heading", name=f"Lag in the cluster: {total}")
        ).to_be_visible()
        other.kill()
        expect(self.page.get_by_role("heading", name="cluster: at least 2")).to_be_visible()
        self.screenshot("cluster-lag")
        self.follow("Cluster")
        expect(self.column("State", "Brokers")).to_have_text(["up", re.compile("^no answer")])
