"""Starts drivers and sends them commands."""

import itertools
import json
import os
import socket
import subprocess
import threading
from collections import defaultdict
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from ..libraries import Library
from .message import Message
from .waiting import PATIENCE_SECONDS


class ClientError(Exception):
    """A client library reported a failure."""


class Driver:
    def __init__(self, name: str) -> None:
        # What each client's listener or transaction checker has been given.
        self.callbacks: defaultdict[str, list[Message]] = defaultdict(list)
        self._log = Path.home() / f"{name}-driver.log"
        self._replies: dict[int, Future[Any]] = {}
        self._ids = itertools.count(1)
        self._writing = threading.Lock()
        command = json.loads(os.environ["DRIVERS"])[name]
        with socket.create_server(("127.0.0.1", 0)) as listener, self._log.open("wb") as log:
            port = str(listener.getsockname()[1])
            self._process = subprocess.Popen([*command, port], stdout=log, stderr=log)
            listener.settimeout(PATIENCE_SECONDS)
            try:
                self._socket, _ = listener.accept()
            except TimeoutError:
                self._process.kill()
                raise self._failure("did not start") from None
        threading.Thread(target=self._read, daemon=True).start()

    def call(self, command: str, **arguments: object) -> Any:
        number = next(self._ids)
        reply = self._replies[number] = Future()
        line = json.dumps({"number": number, "command": command, **arguments}) + "\n"
        with self._writing:
            self._socket.sendall(line.encode())
        try:
            return reply.result(PATIENCE_SECONDS)
        except TimeoutError:
            raise AssertionError(f"{command} did not return in {PATIENCE_SECONDS} s") from None

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def _read(self) -> None:
        try:
            for line in self._socket.makefile("rb"):
                self._deliver(json.loads(line))
        except ConnectionResetError:
            pass  # It was stopped with commands unread.
        finally:
            while self._replies:
                self._replies.popitem()[1].set_exception(self._failure("has ended"))

    def _deliver(self, fields: dict[str, Any]) -> None:
        if "callback" in fields:
            self.callbacks[fields["callback"]].append(Message.from_json(fields["message"]))
        elif "error" in fields:
            self._replies.pop(fields["number"]).set_exception(ClientError(fields["error"]))
        else:
            self._replies.pop(fields["number"]).set_result(fields.get("result"))

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"the driver {what}:\n{self._log.read_text(errors='replace')[-2_000:]}")


class Drivers:
    """The driver of the library under test, and that of the Remoting client once it is needed."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.grpc = Driver(library.name)
        self._remoting: Driver | None = None
        self._starting = threading.Lock()

    @property
    def remoting(self) -> Driver:
        with self._starting:
            self._remoting = self._remoting or Driver("remoting")
            return self._remoting

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.grpc.stop()
        if self._remoting:
            self._remoting.stop()
