"""The buttons that change something."""

from fixture import ConsoleTest, id_of
from playwright.sync_api import Locator, expect

from harness import remoting


class Actions(ConsoleTest):
    def open_dialog(self, button: str, row: str = "") -> Locator:
        scope = self.row(row) if row else self.page.locator("main")
        scope.get_by_role("button", name=button, exact=True).first.click()
        return self.page.get_by_role("dialog")

    def confirm(self, button: str, outcome: str) -> None:
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_role("button", name=button, exact=True).click()
        expect(dialog.get_by_role("status")).to_contain_text(outcome)
        dialog.get_by_role("button", name="Close").click()

    def test_a_topic_is_created_changed_and_deleted_only_once_that_is_confirmed(self) -> None:
        self.start()
        self.page.goto(self.url + "#/topics")
        dialog = self.open_dialog("New topic")
        dialog.get_by_label("Name").fill("<b>bad name")
        dialog.get_by_role("button", name="Create").click()
        expect(dialog.get_by_role("status")).to_contain_text("The broker says")
        dialog.get_by_label("Name").fill("orders")
        self.confirm("Create", "Topic orders has 8 queues.")
        self.follow("orders")
        dialog = self.open_dialog("Change")
        dialog.get_by_label("Queues").fill("2")
        dialog.get_by_label("Retention time").fill("1h")
        dialog.get_by_role("button", name="Preview").click()
        changes = ["will change", "from 8 to 2", "from default to 1h", "deleted for good"]
        expect(dialog.get_by_role("status").locator("p")).to_contain_text(changes)
        self.screenshot("change-topic")
        self.confirm("Save", "Changed topic orders.")
        expect(self.page.locator(".facts")).to_contain_text("retention.time1h")
        dialog = self.open_dialog("Change")
        dialog.get_by_label("Retention time").fill("")
        dialog.get_by_role("button", name="Preview").click()
        self.confirm("Save", "Changed topic orders.")
        expect(self.page.locator(".facts")).not_to_contain_text("retention")

        dialog = self.open_dialog("Send a message")
        dialog.get_by_label("Body").fill("<i>one</i>")
        dialog.get_by_label("Keys").fill("order-17")
        self.screenshot("send")
        self.confirm("Send", "Sent message")
        self.assertIn("<i>one</i>", str(self.command("message order-17")))

        dialog = self.open_dialog("Delete")
        expect(dialog).to_contain_text("will be deleted, with 1 message,")
        self.screenshot("delete-topic")
        self.page.keyboard.press("Enter")
        expect(dialog).to_have_count(0)
        self.assertIn("orders", str(self.command("topic list")))
        self.open_dialog("Delete")
        self.confirm("Delete", "Deleted topic orders.")
        expect(self.page.get_by_role("heading", name="Topics")).to_be_visible()
        self.assertNotIn("orders", str(self.command("topic list")))

    def test_a_group_is_changed_moved_and_deleted(self) -> None:
        self.start_shop()
        self.page.goto(self.url + "#/group?group=stock")
        dialog = self.open_dialog("Change")
        dialog.get_by_label("Retries").fill("3")
        dialog.get_by_label("Waits between tries").fill("1s..1m")
        dialog.get_by_label("May consume").uncheck()
        self.confirm("Save", "Saved group stock.")
        expect(self.tile("Dead letters")).to_contain_text("after 3 retries")
        expect(self.page.locator(".heading")).to_contain_text("consuming is disabled")
        self.assertIn("1s..1m", str(self.command("group describe stock")))
        self.open_dialog("pull", row="orders").get_by_label("Mode").select_option("POP")
        self.confirm("Save", "in POP mode")
        expect(self.row("orders").get_by_role("button", name="pop", exact=True)).to_be_visible()
        self.screenshot("group-actions")

        dialog = self.open_dialog("To start", row="orders")
        expect(dialog).to_contain_text("gets 25 messages again, and skips 0 messages")
        self.screenshot("reset")
        self.confirm("Move", "Queue 0: from offset 25 to 0.")
        expect(self.tile("Lag")).to_contain_text("30")
        dialog = self.open_dialog("To a time", row="orders")
        dialog.get_by_label("To the first message from").fill("2999-01-01T00:00")
        dialog.get_by_role("button", name="Preview").click()
        self.confirm("Move", "skips 30 messages")

        self.open_dialog("Delete")
        self.confirm("Delete", "Deleted group stock.")
        self.assertNotIn("stock", str(self.command("group list")))

    def test_dead_letters_are_replayed_and_discarded(self) -> None:
        client = self.start()
        client.call(remoting.join("billing@1", "billing", "orders"))
        client.call(remoting.join("billing@1", "billing", "%RETRY%billing"))
        sent = client.call_each(remoting.send("orders", "m", UNIQ_KEY=id_of(n)) for n in range(3))
        client.call_each(remoting.send_back("billing", it["msgId"], -1) for it in sent)
        self.page.goto(self.url + "#/dead-letters")
        self.follow("billing")
        self.open_dialog("Discard", row=id_of(1))
        self.confirm("Discard", "Discarded 1 dead letter.")
        expect(self.column("Message")).to_have_text([id_of(2), id_of(0)])
        self.screenshot("dead-letter-actions")
        expect(self.open_dialog("Replay all")).to_contain_text("will get 2 dead letters again")
        self.confirm("Replay", "Replayed 2 dead letters.")
        expect(self.page.locator(".pager")).to_contain_text("0 waiting, 3 stored")

    def test_timers_and_transactions_are_listed_and_settled(self) -> None:
        client = self.start("--check-back-after=1h")
        half = {"TRAN_MSG": "true", "PGROUP": "shop"}
        client.call(remoting.send("orders", "m", UNIQ_KEY=id_of(0), TIMER_DELAY_SEC="3600"))
        client.call_each(remoting.send("orders", "m", UNIQ_KEY=id_of(n), **half) for n in (1, 2))
        self.page.goto(self.url + "#/topic?topic=orders")
        self.follow("Timers")
        expect(self.open_dialog("Cancel", row=id_of(0))).to_contain_text("will never be delivered")
        self.confirm("Cancel the timer", "Cancelled")
        expect(self.page.get_by_text("None is here.")).to_be_visible()

        self.follow("Topic")
        self.follow("Transactions")
        expect(self.column("State")).to_have_text(["open"] * 2)
        self.screenshot("transactions")
        self.open_dialog("Commit", row=id_of(1))
        self.confirm("Commit", "Committed")
        expect(self.column("State")).to_have_count(1)
        self.open_dialog("Roll back", row=id_of(2))
        self.confirm("Roll back", "Rolled back")
        self.page.goto(self.url + "#/queue?topic=orders&queue=0")
        expect(self.column("Message")).to_have_text([id_of(1)])
