#!/usr/bin/env python3
"""Tests the console in headless Chromium, and /metrics with Prometheus's promtool.

Needs Playwright's Python package, and `chromium` and `promtool` on the PATH. Screenshots go to
target/console. Arguments are unittest's. With NO_BUILD=1 it takes target/debug/ringmq as it is.
"""

import os
import re
import shutil
import subprocess
import sys
import unittest
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "clients"))

from playwright.sync_api import Browser, ConsoleMessage, Locator, expect, sync_playwright

from harness import REPOSITORY, TARGET, Ringmq, exit_on_sigterm, remoting, scratch_directory
from harness.ports import free_port

MARKUP = """<img src=x onerror="document.title='ran'"><b>bold</b>"""
QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PATIENCE_MILLIS = 60_000

browser: Browser


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"{name} is not on the PATH; .ci/run shows how to install it")
    return path


def id_of(order: int) -> str:
    return f"C0A80B2F3E5118B4AAC25D7A91E4{order:04X}"


def setUpModule() -> None:
    global browser
    if not os.environ.get("NO_BUILD"):
        subprocess.run(["cargo", "build", "--quiet", "--bin", "ringmq"], cwd=REPOSITORY, check=True)
    chromium = unittest.enterModuleContext(sync_playwright()).chromium
    browser = chromium.launch(executable_path=program("chromium"), args=QUIET_BROWSER)
    unittest.addModuleCleanup(browser.close)
    expect.set_options(timeout=PATIENCE_MILLIS)


class Console(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = self.enterContext(scratch_directory("console"))
        self.page = self.enterContext(browser.new_page(viewport={"width": 1280, "height": 800}))
        self.page.set_default_timeout(PATIENCE_MILLIS)
        self.faults: list[str] = []
        self.loaded: list[str] = []
        self.consoles: set[str] = set()
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("console", self.note_fault)
        self.page.on("request", lambda request: self.loaded.append(request.url))

    def note_fault(self, message: ConsoleMessage) -> None:
        if message.type == "error" and "/api/" not in message.location["url"]:
            self.faults.append(message.text)

    def tearDown(self) -> None:
        self.assertEqual(self.faults, [])
        self.assertEqual([url for url in self.loaded if not self.is_own(url)], [])

    def is_own(self, url: str) -> bool:
        return any(address in url for address in self.consoles)

    def start(self, *flags: str) -> remoting.Client:
        binary, flags = TARGET / "debug" / "ringmq", ("--cores=2", "--segment-size=4MiB", *flags)
        self.broker = Ringmq(binary, self.folder, flags)
        self.enterContext(self.broker)
        self.url = f"http://{self.broker.http_address}/"
        self.consoles.add(self.broker.http_address)
        return self.enterContext(closing(remoting.Client(self.broker.broker_address)))

    def start_set(self) -> dict[str, Ringmq]:
        """Returns three members by their peer addresses."""
        ports = [free_port() for _ in range(3)]
        peers = [f"127.0.0.1:{port}" for port in ports]
        members = {}
        for number, (port, peer) in enumerate(zip(ports, peers, strict=True), start=1):
            (folder := self.folder / str(number)).mkdir()
            flags = ["--cores=2", "--segment-size=4MiB", f"--peers={','.join(peers)}"]
            flags += [f"--node-id={number}", f"--peer-port={port}", "--election-timeout=2s"]
            members[peer] = self.enterContext(Ringmq(TARGET / "debug" / "ringmq", folder, flags))
            self.consoles.add(members[peer].http_address)
        return members

    def start_shop(self) -> remoting.Client:
        """Order 7 has a different status in each group."""
        client = self.start()
        for number in range(30):
            names = {"KEYS": f"order-{number}", "UNIQ_KEY": id_of(number), "TAGS": "paid"}
            sent = client.call(remoting.send("orders", f'{{"order": {number}}}', **names))
            if number == 7:
                client.call(remoting.send_back("billing", sent["msgId"], -1))
                client.call(remoting.send_back("mailing", sent["msgId"], 18))
        for group, offset in {"audit": 2, "billing": 30, "mailing": 30, "stock": 25}.items():
            client.call(remoting.join(f"{group}@1", group, "orders"))
            client.call(remoting.commit(group, "orders", offset))
        client.call(remoting.join("shipping@1", "shipping", "orders", "shipped"))
        return client

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    def row(self, text: str) -> Locator:
        return self.page.locator("tbody tr", has_text=text)

    def screenshot(self, name: str) -> None:
        self.page.screenshot(path=TARGET / "console" / f"{name}.png", full_page=True)

    def check_metrics(self) -> str:
        with build_opener(ProxyHandler({})).open(self.url + "metrics") as response:
            text: str = response.read().decode()
        # promtool wants seconds, but this name is RocketMQ's.
        checked = text.replace("lag_latency_milliseconds", "lag_latency_seconds").encode()
        subprocess.run([program("promtool"), "check", "metrics"], input=checked, check=True)
        return text

    def test_the_overview_charts_traffic_and_tells_when_the_broker_is_gone(self) -> None:
        client = self.start()
        self.page.goto(self.url)
        expect(self.page.get_by_role("heading", name="broker-a")).to_be_visible()
        client.call_each(remoting.send("orders", "m") for _ in range(500))
        stages = self.page.get_by_role("img", name="Stages of a send").locator(".line")
        for index in range(4):
            expect(stages.nth(index)).to_have_attribute("d", re.compile(r"^M[\d.]+ [\d.]+"))
        expect(self.page.locator(".tiles div", has_text="Topics")).to_have_text("Topics1")
        self.screenshot("overview")
        self.broker.kill()
        expect(self.page.get_by_role("alert")).to_contain_text("does not answer")
        self.broker.start()
        expect(self.page.get_by_role("alert")).to_be_hidden()

    def test_a_group_shows_its_members_and_its_lag_as_it_changes(self) -> None:
        client = self.start_shop()
        self.page.goto(self.url)
        self.follow("Groups")
        expect(self.page.locator("tbody tr").first).to_contain_text(re.compile("audit.*28"))
        self.screenshot("groups")
        self.follow("audit")
        expect(self.row("audit@1")).to_contain_text("push")
        client.call(remoting.commit("audit", "orders", 13))
        expect(self.row("orders").locator("td").nth(-2)).to_have_text("17")
        self.screenshot("group")
        self.follow("orders")
        expect(self.row("Queue 0").locator("td")).to_have_text(["Queue 0", "0", "30", "30"])
        self.screenshot("topic")
        self.follow("Queue 0")
        self.follow("Older")
        expect(self.page.locator("tbody tr")).to_have_count(10)
        self.assertIn('rocketmq_consumer_lag_messages{consumer_group="audit"', self.check_metrics())

    def test_a_group_shows_what_it_holds_past_retention(self) -> None:
        client = self.start("--retention=1s")
        client.call(remoting.join("audit@1", "audit", "orders"))
        client.call(remoting.send("orders", "m" * 5000))
        self.page.goto(self.url + "#/groups")
        expect(self.row("audit").locator(".badge")).to_contain_text("KiB")
        self.follow("audit")
        expect(self.row("orders").locator(".badge")).to_contain_text("KiB")
        self.screenshot("overdue")
        self.assertIn('ringmq_overdue_bytes{consumer_group="audit"', self.check_metrics())

    def test_a_group_shows_the_queues_that_it_does_not_read(self) -> None:
        client = self.start_shop()
        client.call(remoting.send("orders", "m", TAGS="shipped"))
        client.call(remoting.join("shipping@2", "shipping", "orders", "paid"))
        # Either code says that the pull has brought no message.
        with self.assertRaisesRegex(RuntimeError, "code=(19|20)"):
            client.call(remoting.pull("shipping", "orders", 30, "paid"))
        self.page.goto(self.url)
        self.follow("Groups")
        self.follow("shipping")
        expect(self.row("filters differ").first).to_be_visible()
        self.screenshot("stopped")

    def test_a_search_and_a_dead_letter_lead_to_the_same_report(self) -> None:
        self.start_shop()
        statuses = ["waiting", "dead-lettered", "retrying", "filtered out", "consumed"]
        self.page.goto(self.url + "#/messages")
        for key in ["absent", "order-7"]:
            self.page.get_by_label("Message id or key").fill(key)
            self.page.keyboard.press("Enter")
            expect(self.page.locator(".card")).to_contain_text(key)
        expect(self.page.locator("td .badge")).to_have_text(statuses)
        self.screenshot("message")
        self.follow("Dead letters")
        expect(self.page.locator("tbody tr")).to_have_text(["billing1"])
        self.follow("billing")
        expect(self.row(id_of(7))).to_contain_text("orders")
        self.screenshot("dead-letters")
        self.follow(id_of(7))
        expect(self.page.locator("td .badge")).to_have_text(statuses)

    def test_markup_in_a_message_a_client_id_or_an_address_is_shown_as_text(self) -> None:
        client = self.start()
        client.call(remoting.send("orders", MARKUP, TAGS=MARKUP, KEYS="key", **{MARKUP: MARKUP}))
        client.call(remoting.join(MARKUP, "billing", "orders"))
        pages = ["messages?id=key", "queue?topic=orders", "group?group=billing"]
        for page in [*pages, f"topic?topic={MARKUP}"]:
            self.page.goto("about:blank")
            self.page.goto(f"{self.url}#/{page}")
            expect(self.page.locator("main")).to_contain_text(MARKUP)
            expect(self.page.locator("main img, main b")).to_have_count(0)

    def test_ten_thousand_topics_come_a_page_at_a_time(self) -> None:
        client = self.start("--ack=written")
        client.call_each(remoting.create_topic(f"topic-{number:04}") for number in range(10_000))
        client.call(remoting.send("topic-8765", "m"))
        self.page.goto(self.url + "#/topics")
        expect(self.page.locator(".pager")).to_contain_text("50 of 10,000")
        expect(self.page.locator("tbody tr")).to_have_count(50)
        expect(self.page.locator("tbody tr").first).to_contain_text("topic-8765")
        self.screenshot("topics")
        self.follow("Next")
        expect(self.page.locator(".pager")).to_contain_text("100 of 10,000")
        self.page.get_by_label("Filter by name").press_sequentially("-999")
        expect(self.page.locator("tbody tr")).to_have_count(10)
        self.assertEqual(self.check_metrics().count("\nringmq_stored_messages{"), 1_001)

    def test_a_follower_shows_its_replica_set_and_leads_to_the_leaders_pages(self) -> None:
        members = self.start_set()
        self.page.goto(f"http://{next(iter(members.values())).http_address}/")
        in_step = self.page.locator(".tiles div", has_text="Voters in step")
        expect(in_step).to_contain_text("3 of 3")
        peer = self.row("leader").locator("td").first.inner_text().split()[0]
        leader = members.pop(peer)
        with closing(remoting.Client(leader.broker_address)) as client:
            client.call(remoting.send("orders", "m"))
        self.url = f"http://{next(iter(members.values())).http_address}/"
        self.page.goto(self.url)
        expect(self.page.locator("main .notice")).to_contain_text(f"{peer} leads")
        expect(self.page.locator("td .badge")).to_have_text(["in step"] * 3)
        expect(self.page.get_by_role("img", name="Traffic")).to_be_hidden()
        expect(self.page.locator("main")).not_to_contain_text("undefined")
        self.screenshot("follower")
        self.assertIn("\nringmq_replica_lag_bytes{member=", self.check_metrics())
        self.follow("Topics")
        expect(self.page.get_by_role("alert")).to_contain_text("does not lead")
        expect(self.page.locator("main")).to_be_hidden()
        self.follow(leader.http_address)
        expect(self.row("orders")).to_be_visible()
        self.follow("Overview")
        stages = self.page.get_by_role("img", name="Stages of a send").locator(".line")
        expect(stages).to_have_count(5)
        self.screenshot("leader")
        self.page.goto(self.url)
        leader.kill()
        expect(self.row(peer).locator(".badge")).to_have_text("unreachable")
        expect(in_step).to_contain_text("2 of 3")

    def test_with_access_control_the_console_opens_after_signing_in(self) -> None:
        secret = self.folder / "secret"
        secret.touch(0o600)
        secret.write_text("the-admin-secret")
        self.start("--access-control", f"--admin-secret-file={secret}")
        self.assertEqual(self.page.request.get(self.url).status, 401)
        self.page.goto(self.url.replace("//", "//admin:the-admin-secret@"))
        expect(self.page.get_by_role("heading", name="broker-a")).to_be_visible()


if __name__ == "__main__":
    exit_on_sigterm()
    unittest.main(verbosity=2)
