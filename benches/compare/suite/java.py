"""The real Java client: one JVM, which takes its steps on standard input."""

import json
import subprocess
import threading
from pathlib import Path

from harness import Server, java_command

from .clients import Report
from .tools import SYNC_SENDERS, fetch_java_client

_SLACK_SECONDS = 90


class JavaClient:
    def __init__(self, home: Path, server: Server) -> None:
        # Each step names its own name server. This one keeps the client from seeking a default.
        pin = f"-Drocketmq.namesrv.addr={server.namesrv_address}"
        # The serial collector has no threads of its own to take the broker's CPU.
        options = ["-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", pin]
        self._process = subprocess.Popen(
            [*java_command(home, fetch_java_client(), options), str(SYNC_SENDERS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def send(
        self, server: Server, connections: int, threads: int, lead_in: float, seconds: float
    ) -> Report:
        steps, output = self._process.stdin, self._process.stdout
        assert steps and output
        step = connections, threads, round(lead_in * 1000), round(seconds * 1000)
        print(server.namesrv_address, server.broker_address, *step, file=steps, flush=True)
        deadline = threading.Timer(lead_in + seconds + _SLACK_SECONDS, self._process.kill)
        deadline.start()
        complaint = "it gave no answer"
        try:
            for line in output:
                if line.startswith('{"sent"'):
                    return dict(json.loads(line))
                if "error" in line:
                    complaint = line.strip()
        finally:
            deadline.cancel()
        self.close()
        raise OSError(f"the Java client: {complaint}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
