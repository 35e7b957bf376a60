"""What makes the load: the drivers of real clients, and probes that each dial one member."""

import json
import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from harness import remoting

from .events import QUEUES, Ack, Client, Delivery, Failure, Place, body

# Longer than a member holds a send during an election.
_PROBE_TIMEOUT_SECONDS = 3


class Driver:
    """A process that runs clients of one library, as ../drivers/README.md describes."""

    def __init__(
        self,
        library: str,
        addresses: str,
        clients: Sequence[Client],
        pause: float,
        poll: float,
        log: Path,
        credentials: Sequence[str] = (),
    ) -> None:
        """`credentials` are a user's name and secret."""
        self._clients = {client.name: client for client in clients}
        command = [*json.loads(os.environ["DRIVERS"])[library], addresses]
        command += [str(round(seconds * 1000)) for seconds in (pause, poll)]
        command += [f"{client.role}:{client.topic}:{client.name}" for client in clients]
        self._log = log.open("a", buffering=1)
        environment = os.environ | dict(
            zip(("LOAD_USER", "LOAD_SECRET"), credentials, strict=False)
        )
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=environment,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def stop_sending(self) -> None:
        print("stop", file=self._child.stdin, flush=True)

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._reader.join()
        self._log.close()

    def _read(self) -> None:
        for line in self._child.stdout or ():
            match line.split(maxsplit=5):
                case [name, "ack", number, began, ended, place] if name in self._clients:
                    ack = Ack(int(number), _time(began), _time(ended), _place(*place.split()))
                    self._clients[name].acks.append(ack)
                case [name, "got", number, at, queue, offset] if name in self._clients:
                    delivery = Delivery(int(number), _time(at), _place(queue, offset))
                    self._clients[name].deliveries.append(delivery)
                case [name, "failed", number, began, ended, cause] if name in self._clients:
                    failure = Failure(int(number), _time(began), _time(ended), cause.strip())
                    self._clients[name].failures.append(failure)
                    self._log.write(line)
                case [name, "stopped"] if name in self._clients:
                    self._clients[name].has_stopped = True
                case _:
                    self._log.write(line)


def _time(millis: str) -> float:
    return int(millis) / 1000


def _place(queue: str, offset: str) -> Place | None:
    return None if queue == "-1" else Place(int(queue), int(offset))


class Probe:
    """Sends to one address whatever the routes say, and never repeats a send.

    So there is always a producer at a deposed leader, and one that notices the new leader at once.
    """

    def __init__(self, address: str, client: Client, pause: float) -> None:
        self._address, self._client, self._pause = address, client, pause
        self._stopping = threading.Event()
        self._numbers = count()
        threading.Thread(target=self._run, daemon=True).start()

    def stop_sending(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.wait(self._pause):
            with suppress(OSError):
                self._send_until_broken()
        self._client.has_stopped = True

    def _send_until_broken(self) -> None:
        with remoting.dial(self._address, _PROBE_TIMEOUT_SECONDS) as connection:
            while not self._stopping.wait(self._pause):
                number, began = next(self._numbers), time.time()
                fields = {"b": self._client.topic, "e": number % QUEUES, "g": round(began * 1000)}
                request = remoting.Request(remoting.SEND, fields, body(number))
                try:
                    reply = remoting.call(connection, request.encode())
                except OSError as error:
                    self._client.failures.append(Failure(number, began, time.time(), repr(error)))
                    raise
                if reply.code == 0:
                    place = Place(int(reply.fields["queueId"]), int(reply.fields["queueOffset"]))
                    self._client.acks.append(Ack(number, began, time.time(), place))
                else:
                    cause = f"{reply.code} {reply.remark}"
                    self._client.failures.append(Failure(number, began, time.time(), cause))
