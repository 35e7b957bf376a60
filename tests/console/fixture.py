"""What the console's tests share: the browser, brokers, and ways to look at a page."""

import json
import shutil
import subprocess
import unittest
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, ClassVar
from urllib.request import ProxyHandler, build_opener

from playwright.sync_api import (
    Browser,
    ConsoleMessage,
    Locator,
    ViewportSize,
    expect,
    sync_playwright,
)

from harness import TARGET, Ringmq, remoting, scratch_directory
from harness.ports import free_port

BINARY = TARGET / "debug" / "ringmq"
SCREENSHOTS = TARGET / "console"
SMALL_BROKER = ("--cores=2", "--segment-size=4MiB")
QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PATIENCE_MILLIS = 60_000


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"{name} is not on the PATH; .ci/run shows how to install it")
    return path


def id_of(order: int) -> str:
    return f"C0A80B2F3E5118B4AAC25D7A91E4{order:04X}"


def send_to(queue: int, topic: str, body: str, **properties: str) -> remoting.Request:
    request = remoting.send(topic, body, **properties)
    return replace(request, fields={**request.fields, "e": queue})


@contextmanager
def open_browser() -> Iterator[None]:
    expect.set_options(timeout=PATIENCE_MILLIS)
    with sync_playwright() as playwright:
        path = program("chromium")
        with playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER) as browser:
            ConsoleTest.browser = browser
            yield


class ConsoleTest(unittest.TestCase):
    """Fails on any error in a page, and on any request that leaves the brokers."""

    browser: ClassVar[Browser]

    def setUp(self) -> None:
        self.folder = self.enterContext(scratch_directory("console"))
        size: ViewportSize = {"width": 1280, "height": 800}
        page = self.browser.new_page(viewport=size, timezone_id="Asia/Kolkata")
        self.page = self.enterContext(page)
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
        self.broker = Ringmq(BINARY, self.folder, (*SMALL_BROKER, *flags))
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
            flags = [*SMALL_BROKER, f"--peers={','.join(peers)}"]
            flags += [f"--node-id={number}", f"--peer-port={port}", "--election-timeout=2s"]
            members[peer] = self.enterContext(Ringmq(BINARY, folder, flags))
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

    def command(self, words: str, *more: str) -> Any:
        """Runs `ringmq` against the broker, and returns its JSON."""
        flags = ["--json", "--timeout=30s", "--server", self.broker.namesrv_address]
        done = subprocess.run([BINARY, *words.split(), *more, *flags], capture_output=True, env={})
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    def row(self, text: str) -> Locator:
        return self.page.locator("tbody tr", has_text=text)

    def tile(self, label: str) -> Locator:
        return self.page.locator(".tiles div", has=self.page.get_by_text(label, exact=True))

    def column(self, label: str, card: str = "") -> Locator:
        """Its cells, in the card whose heading begins with `card` if that is given."""
        scope = f'.card:has(> h2:text-matches("^{card}"))' if card else "main"
        return self.page.locator(f'{scope} td[data-label="{label}"]')

    def screenshot(self, name: str) -> None:
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png", full_page=True)

    def check_metrics(self) -> str:
        with build_opener(ProxyHandler({})).open(self.url + "metrics") as response:
            text: str = response.read().decode()
        # promtool wants seconds, but this name is RocketMQ's.
        checked = text.replace("lag_latency_milliseconds", "lag_latency_seconds").encode()
        subprocess.run([program("promtool"), "check", "metrics"], input=checked, check=True)
        return text
