"""Runs some of a suite's features against a broker of their own."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Ringmq, RocketMQ, Server, scratch_directory

from . import access, tls
from .brokers import (
    PROXY_SETTINGS,
    ROCKETMQ_JVM_FLAGS,
    ROCKETMQ_PROPERTIES,
    SPECIAL_SETTINGS,
    Settings,
)
from .cluster_suite import ClusterSuite
from .control import control_port
from .grpc_suite import GrpcSuite
from .guide_suite import GuideSuite
from .replication_suite import ReplicationSuite
from .suite import OUTPUT, Suite

LOGS = OUTPUT / "logs"
_GO_CHATTER = ("=== ", "PASS", "FAIL")


@dataclass(frozen=True)
class Options:
    broker: str
    binary: Path
    name_filter: str
    run_differences: bool


@dataclass
class Outcome:
    name: str
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    seconds: float = 0
    succeeded: bool = False

    def count(self, line: str) -> None:
        self.passed += line.startswith("--- PASS")
        self.failed += line.startswith("--- FAIL")
        self.skipped += line.startswith("--- SKIP")

    def __str__(self) -> str:
        counts = f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"
        verdict = "ok" if self.succeeded else f"FAILED, logs in {LOGS / self.name}"
        return f"{self.name:24}{counts} in {self.seconds:.0f} s: {verdict}"


class Batch:
    def __init__(
        self, name: str, suite: Suite, features: list[str], settings: Settings, options: Options
    ) -> None:
        self._name = name
        self._suite = suite
        self._features = features
        self._settings = settings
        self._options = options
        self._tests: subprocess.Popen[str] | None = None
        self._cancelled = False

    def run(self) -> Outcome:
        outcome = Outcome(self._name)
        if self._cancelled:
            return outcome
        started = time.monotonic()
        with scratch_directory(self._name) as directory:
            try:
                self._run_in(directory, outcome)
            finally:
                shutil.copytree(directory, LOGS / self._name, ignore=shutil.ignore_patterns("data"))
        outcome.seconds = time.monotonic() - started
        return outcome

    def cancel(self) -> None:
        """Makes `run`, on another thread, stop its broker and return."""
        self._cancelled = True
        if self._tests is not None:
            self._tests.terminate()

    def _run_in(self, directory: Path, outcome: Outcome) -> None:
        home = directory / "client"
        command = self._suite.command(self._features, self._options.name_filter, home)
        if isinstance(self._suite, ClusterSuite | GuideSuite | ReplicationSuite):
            self._follow(command, {"RINGMQ": str(self._options.binary.resolve())}, outcome)
            return
        with self._server(directory) as server:
            self._run_tests(command, server, directory, outcome)
            if not server.broker.running:
                print(f"{self._name}: the broker has exited")
                outcome.succeeded = False

    def _server(self, directory: Path) -> Server:
        flags = list(self._settings.ringmq_flags)
        if self._settings.has_tls:
            tls.make_certificates(directory)
            flags += tls.ringmq_flags(directory)
        properties = {**ROCKETMQ_PROPERTIES, **self._settings.rocketmq_properties}
        if self._settings.has_access_control:
            flags += access.ringmq_flags(directory)
            properties |= access.rocketmq_properties()
        if self._options.broker == "ringmq":
            return Ringmq(self._options.binary, directory, flags)
        proxy = PROXY_SETTINGS if isinstance(self._suite, GrpcSuite) else None
        return RocketMQ(directory, properties, ROCKETMQ_JVM_FLAGS, proxy=proxy)

    def _run_tests(
        self, command: list[str], server: Server, directory: Path, outcome: Outcome
    ) -> None:
        is_ringmq = self._options.broker == "ringmq"
        # RocketMQ saves offsets only now and then, so it passes these tests only by a clean stop.
        kill = server.kill if is_ringmq else server.broker.stop
        with control_port({"kill": kill, "start": server.start}) as port:
            environment = {
                **(tls.java_environment(directory) if self._settings.has_tls else {}),
                "NAMESRV_ADDR": server.namesrv_address,
                "BROKER_ADDR": server.broker_address,
                "ADMIN_SECRET": access.ADMIN_SECRET if self._settings.has_access_control else "",
                "GRPC_ADDR": server.grpc_address or "",
                "CONTROL_PORT": str(port),
                "RUN_RINGMQ_ONLY": str(is_ringmq or self._options.run_differences).lower(),
                "ROCKETMQ_GO_LOG_LEVEL": "fatal",
            }
            self._follow(command, environment, outcome)

    def _follow(self, command: list[str], environment: dict[str, str], outcome: Outcome) -> None:
        with subprocess.Popen(
            command,
            env={**os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as self._tests:
            if self._cancelled:
                self._tests.terminate()
            for line in self._tests.stdout or ():
                outcome.count(line)
                if not line.startswith(_GO_CHATTER):
                    print(f"{self._suite.name:5} {line}", end="", flush=True)
        outcome.succeeded = self._tests.returncode == 0


def plan(suites: Sequence[Suite], features: Sequence[str], options: Options) -> list[Batch]:
    """One batch per suite, and one more for each feature with settings of its own."""
    long: list[Batch] = []
    short: list[Batch] = []
    for suite in suites:
        chosen = suite.features().intersection(features)
        if ordinary := sorted(chosen - SPECIAL_SETTINGS.keys()):
            long.append(Batch(suite.name, suite, ordinary, Settings(), options))
        for feature in sorted(chosen & SPECIAL_SETTINGS.keys()):
            settings = SPECIAL_SETTINGS[feature]
            short.append(Batch(f"{suite.name}-{feature}", suite, [feature], settings, options))
    return long + short
