"""Finding messages, their bodies, and dead letters."""

import gzip
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from fixture import ConsoleTest, id_of, send_to
from playwright.sync_api import expect

from harness import remoting

BROWSERS_ZONE = timezone(timedelta(hours=5, minutes=30))
COMPRESSED = 1


class Messages(ConsoleTest):
    def test_a_topic_is_listed_by_time_across_its_queues(self) -> None:
        client = self.start()
        client.call(remoting.send("orders", "early"))
        second = int(time.time()) + 1
        while time.time() < second:
            time.sleep(0.05)
        for number in range(25):
            client.call(send_to(number % 4, "orders", f"order {number}"))
            time.sleep(0.002)
        self.page.goto(self.url + "#/messages")
        self.follow("By topic and time")
        self.page.get_by_label("Topic").fill("orders")
        local = datetime.fromtimestamp(second, BROWSERS_ZONE).strftime("%Y-%m-%dT%H:%M:%S")
        # A browser leaves out seconds that are zero.
        self.page.get_by_label("From (UTC+05:30)").fill(local.removesuffix(":00"))
        self.page.get_by_role("button", name="Find").click()
        expect(self.column("Body")).to_have_text([f"order {number}" for number in range(20)])
        expect(self.column("Stored").first).to_contain_text(local.replace("T", " ")[:13])
        expect(self.column("Stored").first).to_contain_text("UTC+05:30")
        self.screenshot("by-time")
        self.follow("Later")
        expect(self.column("Body")).to_have_text([f"order {number}" for number in range(20, 25)])

    def test_a_binary_or_large_body_shows_its_size_and_can_be_downloaded(self) -> None:
        client = self.start()
        binary, text = bytes(range(256)) * 8, b"0123456789" * 10_000
        client.call(replace(remoting.send("orders", "", KEYS="binary"), body=binary))
        large = remoting.send("orders", "", KEYS="text")
        client.call(
            remoting.Request(large.code, {**large.fields, "f": COMPRESSED}, gzip.compress(text))
        )
        for key, body, size, start in [
            ("binary", binary, "2,048 bytes", "0000  00 01 02 03"),
            ("text", text, "100,000 bytes", "0123456789"),
        ]:
            self.page.goto(f"{self.url}#/messages?id={key}")
            expect(self.page.locator(".pager")).to_contain_text(size)
            expect(self.page.locator("pre")).to_contain_text(start)
            self.screenshot(f"body-{key}")
            with self.page.expect_download() as download:
                self.page.get_by_role("button", name="Download").click()
            self.assertEqual(download.value.path().read_bytes(), body)

    def test_dead_letters_that_were_replayed_no_longer_show_as_waiting(self) -> None:
        client = self.start()
        client.call(remoting.join("billing@1", "billing", "orders"))
        sent = client.call_each(remoting.send("orders", "m", UNIQ_KEY=id_of(n)) for n in range(5))
        client.call_each(remoting.send_back("billing", it["msgId"], -1) for it in sent[:4])
        self.page.goto(self.url + "#/dead-letters")
        self.follow("billing")
        expect(self.column("State")).to_have_text(["waiting"] * 4)
        client.call(remoting.join("billing@1", "billing", "%RETRY%billing"))
        self.command("dlq replay billing")
        client.call(remoting.send_back("billing", sent[4]["msgId"], -1))
        expect(self.column("Message")).to_have_text([id_of(4)])
        expect(self.page.locator(".pager")).to_contain_text("1 waiting, 5 stored")
        self.follow("All")
        expect(self.column("State")).to_have_text(["waiting"] + ["replayed or discarded"] * 4)
        self.screenshot("replayed")
        self.follow("Groups")
        expect(self.column("Group")).to_have_text(["billing"])
