"""What the scenarios share: servers that end with them, and the tools of an operator."""

import json
import os
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from grpc_api.support.broker import unique
from grpc_api.support.driver import Driver
from grpc_api.support.waiting import PATIENCE_SECONDS, wait_until
from harness import Ringmq
from harness.remoting import GET_ROUTE, ask

from .clients import Consumer, Producer
from .command import Command
from .hosts import Host

Step = Callable[[], None]
READ_ONLY, READ_AND_WRITE = 4, 6


def run_step(step: Step) -> bool:
    started = time.monotonic()
    try:
        step()
        fault = ""
    except Exception:
        fault = f"\n{traceback.format_exc()}"
    verdict = "FAIL" if fault else "PASS"
    seconds = time.monotonic() - started
    print(f"--- {verdict}: {step.__name__} ({seconds:.2f}s){fault}", flush=True)
    return not fault


class Scenario(ABC):
    # Both are set by the first step.
    namesrv_address: str
    remoting: Driver

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.cleanup = cleanup
        self.binary = Path(os.environ["RINGMQ"])

    @abstractmethod
    def plan(self, is_chosen: Callable[[Step], bool]) -> Sequence[Step]:
        """The chosen steps, amid those that they need."""

    def start_driver(self, name: str) -> Driver:
        driver = Driver(name)
        self.cleanup.callback(driver.stop)
        return driver

    def join(self, name: str, *flags: str, host: Host | None = None) -> Ringmq:
        flags += ("--namesrv", self.namesrv_address, "--broker-name", name, "--cores", "2")
        flags += ("--auto-create=false", "--segment-size", "4MiB")
        launcher, address = (host.launcher, host.address) if host else ((), "127.0.0.1")
        broker = Ringmq(self.binary, self.folder / name, flags, launcher, address)
        self.cleanup.enter_context(broker)
        wait_until(f"{name} to register", lambda: name in self.route(name))
        return broker

    def producer(self, topic: str) -> Producer:
        return Producer(self.remoting, self.namesrv_address, topic)

    def consumer(self, topic: str, group: str, orderly: bool = False) -> Consumer:
        return Consumer(self.remoting, self.namesrv_address, topic, group, orderly)

    def launch(self, binary: Path, words: str) -> Command:
        log = self.folder / "commands" / unique("-".join(words.split()[:2]).lstrip("-"))
        command = Command([str(binary), *words.split(), "--server", self.namesrv_address], log)
        self.cleanup.callback(command.kill)
        return command

    def ringmq(self, words: str) -> Any:
        """Runs a command to its end, and returns its result."""
        command = self.launch(self.binary, f"{words} --json")
        command.wait()
        return command.last_json()

    def mqadmin(self, words: str) -> str:
        arguments = [*words.split(), "-n", self.namesrv_address]
        printed = str(self.remoting.call("mqadmin", words=arguments))
        assert "\tat org.apache" not in printed and "usage:" not in printed, printed
        return printed

    def route(self, topic: str, server: str | None = None) -> dict[str, int]:
        """Each broker's permission, as the name server has it, or else `server`."""
        fields = {"topic": topic, "acceptStandardJsonOnly": "true"}
        reply = ask(server or self.namesrv_address, GET_ROUTE, fields)
        queues = [] if reply.code else json.loads(reply.body)["queueDatas"]
        return {each["brokerName"]: each["perm"] for each in queues}

    def await_route(
        self, topic: str, expected: dict[str, int], seconds: float = PATIENCE_SECONDS
    ) -> None:
        wait_until(
            lambda: f"the route of {topic} to be {expected}, not {self.route(topic)}",
            lambda: self.route(topic) == expected,
            seconds,
        )
