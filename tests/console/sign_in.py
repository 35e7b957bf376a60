"""The console under access control."""

from fixture import ConsoleTest
from playwright.sync_api import expect

SECRET = "the-admin-sécret"


class SignIn(ConsoleTest):
    def setUp(self) -> None:
        super().setUp()
        secret = self.folder / "secret"
        secret.touch(0o600)
        secret.write_text(SECRET)
        self.start("--access-control", f"--admin-secret-file={secret}")
        self.as_admin = ("--user=admin", f"--secret-file={secret}")
        for topic in ["orders", "salaries"]:
            self.command(f"topic create {topic}", *self.as_admin)

    def sign_in(self, user: str, secret: str) -> None:
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Secret").fill(secret)
        self.page.keyboard.press("Enter")

    def test_a_user_signs_in_keeps_the_page_that_was_asked_for_and_signs_out(self) -> None:
        self.page.goto(self.url + "#/topic?topic=orders")
        self.sign_in("admin", "a wrong secret")
        expect(self.page.get_by_role("status")).to_contain_text("the secret is wrong")
        self.screenshot("sign-in")
        self.sign_in("admin", SECRET)
        expect(self.row("Queue 0")).to_be_visible()
        self.page.reload()
        expect(self.page.locator("#account")).to_contain_text("admin")
        self.page.set_viewport_size({"width": 390, "height": 800})
        self.screenshot("signed-in")
        self.page.get_by_role("button", name="Sign out").click()
        expect(self.page.get_by_role("heading", name="Sign in")).to_be_visible()
        expect(self.page.locator("body")).not_to_contain_text("orders")
        self.page.reload()
        expect(self.page.get_by_role("heading", name="Sign in")).to_be_visible()

    def test_a_user_of_one_topic_sees_it_until_the_secret_changes(self) -> None:
        self.command("user create reader --new-secret the-first-secret", *self.as_admin)
        self.command("acl allow reader Topic:orders --actions sub", *self.as_admin)
        statuses: set[int] = set()
        self.page.on("response", lambda response: statuses.add(response.status))
        self.page.goto(self.url)
        self.sign_in("reader", "the-first-secret")
        expect(self.column("Topic")).to_have_text(["orders"])
        sections = ["Topics", "Groups", "Messages", "Dead letters"]
        expect(self.page.locator("nav a")).to_have_text(sections)
        self.screenshot("reader")
        self.follow("orders")
        expect(self.row("Queue 0")).to_be_visible()
        self.assertEqual(statuses, {200})
        self.command("user update reader --new-secret the-second-secret", *self.as_admin)
        expect(self.page.get_by_role("heading", name="Sign in")).to_be_visible()
