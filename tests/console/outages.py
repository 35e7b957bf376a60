"""What open pages do while the broker is away."""

import os
import re
import signal
from contextlib import closing

from fixture import SCREENSHOTS, ConsoleTest, id_of
from playwright.sync_api import expect

from harness import remoting


class Outages(ConsoleTest):
    def call(self, request: remoting.Request) -> None:
        with closing(remoting.Client(self.broker.broker_address)) as client:
            client.call(request)

    def restart(self) -> None:
        self.broker.kill()
        expect(self.page.get_by_role("alert")).to_contain_text("does not answer")
        expect(self.page.get_by_role("alert")).not_to_contain_text("Error")
        self.broker.start()
        expect(self.page.get_by_role("alert")).to_be_hidden()

    def test_an_open_queue_and_an_open_message_follow_across_a_restart(self) -> None:
        self.start_shop()
        self.page.goto(self.url + "#/queue?topic=orders")
        expect(self.column("Offset").first).to_have_text("29")
        self.restart()
        self.call(remoting.send("orders", "m"))
        expect(self.column("Offset").first).to_have_text("30")
        self.follow(id_of(20))
        self.page.get_by_text("Properties").click()
        expect(self.row("audit").locator(".badge")).to_have_text("waiting")
        self.restart()
        self.call(remoting.commit("audit", "orders", 21))
        expect(self.row("audit").locator(".badge")).to_have_text("consumed")
        expect(self.page.get_by_text("UNIQ_KEY")).to_be_visible()

    def test_a_frozen_broker_shows_a_banner_in_view_and_leaves_a_gap_in_the_chart(self) -> None:
        self.start_shop()
        self.page.set_viewport_size({"width": 800, "height": 400})
        self.page.goto(self.url)
        traffic = self.page.get_by_role("img", name="Traffic").locator(".line").first
        expect(traffic).to_have_attribute("d", re.compile("L"))
        self.page.get_by_role("img", name="Executor stalls").scroll_into_view_if_needed()
        before = (traffic.get_attribute("d") or "").count("M")
        failed: list[str] = []
        self.page.on("requestfailed", lambda request: failed.append(request.url))
        os.kill(self.broker.broker.pid, signal.SIGSTOP)
        expect(self.page.get_by_role("alert")).to_contain_text("does not answer")
        expect(self.page.get_by_role("alert")).to_be_in_viewport()
        # No request has timed out yet, so it is the regular check that has noticed.
        self.assertEqual(failed, [])
        self.page.screenshot(path=SCREENSHOTS / "frozen.png")
        # This is the outage, which must be long enough to count as one.
        self.page.wait_for_timeout(3000)
        os.kill(self.broker.broker.pid, signal.SIGCONT)
        expect(self.page.get_by_role("alert")).to_be_hidden()
        expect(traffic).to_have_attribute("d", re.compile(f"(M[^M]+){{{before + 1}}}"))
        self.screenshot("gap")
