"""The pages, and moving between them."""

import re
import subprocess
from contextlib import closing

from fixture import BINARY, ConsoleTest, id_of
from playwright.sync_api import expect

from harness import remoting

MARKUP = """<img src=x onerror="document.title='ran'"><b>bold</b>"""
# Of the page, and of every table, which would scroll by itself.
OVERFLOW = """() => Math.max(...[document.documentElement, ...document.querySelectorAll(".scroll")]
    .map((box) => box.scrollWidth - box.clientWidth))"""


class Pages(ConsoleTest):
    def test_an_empty_broker_says_how_to_begin_and_then_charts_traffic(self) -> None:
        client = self.start()
        self.page.goto(self.url)
        expect(self.page.get_by_role("heading", name="broker-a")).to_be_visible()
        expect(self.page.locator(".facts")).to_contain_text(f"{self.broker.grpc_address}")
        self.screenshot("empty")
        send, consume = self.page.locator("pre").inner_text().splitlines()
        for line in [send, consume]:
            ran = subprocess.run([BINARY, *line.split()[1:]], capture_output=True, check=True)
        self.assertIn(b"hello", ran.stdout)
        client.call_each(remoting.send("greetings", "m") for _ in range(500))
        stages = self.page.get_by_role("img", name="Stages of a send").locator(".line")
        for index in range(4):
            expect(stages.nth(index)).to_have_attribute("d", re.compile(r"^M[\d.]+ [\d.]+"))
        expect(self.page.locator(".tiles div", has_text="Topics")).to_have_text("Topics1")
        self.screenshot("overview")

    def test_a_group_shows_its_members_and_its_lag_as_it_changes(self) -> None:
        client = self.start_shop()
        self.page.goto(self.url)
        self.follow("Groups")
        # The member of the first group has never read.
        expect(self.column("Group")).to_have_text(
            ["shipping", "audit", "stock", "billing", "mailing"]
        )
        expect(self.column("Lag")).to_have_text(["30", "28", "5", "0", "0"])
        self.screenshot("groups")
        self.follow("audit")
        expect(self.column("Type")).to_have_text("push")
        client.call(remoting.commit("audit", "orders", 13))
        expect(self.column("Lag", "Topics")).to_have_text("17")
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

    def test_back_keeps_the_scroll_position_and_paging_keeps_the_focus(self) -> None:
        client = self.start("--ack=written")
        client.call_each(remoting.create_topic(f"topic-{number:03}") for number in range(120))
        self.page.goto(self.url + "#/topics")
        self.page.get_by_role("link", name="topic-045").scroll_into_view_if_needed()
        position = self.page.evaluate("scrollY")
        self.follow("topic-045")
        expect(self.row("Queue 0")).to_be_visible()
        self.page.go_back()
        expect(self.row("topic-045")).to_be_in_viewport()
        self.assertGreater(position, 800)
        self.assertEqual(self.page.evaluate("scrollY"), position)
        self.page.get_by_role("link", name="Next").focus()
        for shown in ["100 of 120", "120 of 120"]:
            self.page.keyboard.press("Enter")
            expect(self.page.locator(".pager")).to_contain_text(shown)
            expect(self.page.get_by_text("Next")).to_be_focused()

    def test_the_usage_page_shows_who_holds_the_timers_and_who_was_refused(self) -> None:
        client = self.start()
        server = f"--server={self.broker.namesrv_address}"
        quota = [str(BINARY), "quota", "set", "Topic:clicks", "--timers=2", server]
        subprocess.run(quota, capture_output=True, check=True)
        client.call_each(remoting.send("clicks", "m", TIMER_DELAY_SEC="3600") for _ in range(2))
        self.page.goto(f"{self.url}#/usage")
        expect(self.page.locator(".tiles div", has_text="Timers")).to_contain_text("Timers2of")
        expect(self.page.locator(".card", has_text="Quotas")).to_contain_text("Topic:clicks")

        third = [str(BINARY), "send", "clicks", "m", "--delay=1h", server]
        self.assertEqual(subprocess.run(third, capture_output=True, check=False).returncode, 1)

        refusals = self.page.locator(".card", has_text="Refusals").locator("td")
        expect(refusals).to_have_text(["timers", "clicks", "", "1"])
        self.screenshot("usage")

    def test_every_page_fits_a_phone(self) -> None:
        client = self.start_shop()
        client.call(remoting.join("m" * 200, "g" * 100, "orders"))
        self.page.set_viewport_size({"width": 390, "height": 800})
        pages = {
            "": ".legend",
            "usage": "td",
            "topics": "td",
            "topic?topic=orders": "td",
            "groups": "td",
            "group?group=audit": "td",
            "queue?topic=orders": "td",
            "queue?topic=%25DLQ%25billing": "td",
            "by-time?topic=orders": "td",
            "messages?id=order-7": "td",
        }
        for number, (page, content) in enumerate(pages.items()):
            self.page.goto("about:blank")
            self.page.goto(f"{self.url}#/{page}")
            expect(self.page.locator(content).first).to_be_visible()
            self.screenshot(f"phone-{number}")
            self.assertEqual(self.page.evaluate(OVERFLOW), 0, page)
        box = self.page.get_by_label("Message id or key").bounding_box()
        self.assertGreater(box["width"] if box else 0, 300)
