"""A replica set of ringmq, whose members can be asked, paused, killed and wiped."""

import json
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from harness import Ringmq, free_port, remoting

from .options import COPIES

PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.1
_STATUS_SECONDS = 2
_PROBE_TOPIC = "position"


def wait_until(what: str, is_met: Callable[[], bool], seconds: float = PATIENCE_SECONDS) -> None:
    """A server that cannot be asked yet does not meet the condition."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, HTTPException):
            if is_met():
                return
        time.sleep(_POLL_SECONDS)
    raise RuntimeError(f"waited {seconds:.0f} s for {what}")


class Member(Ringmq):
    def __init__(self, binary: Path, directory: Path, flags: Sequence[str]) -> None:
        super().__init__(binary, directory, flags)
        self.directory, self.data = directory, directory / "data"

    def status(self) -> dict[str, Any]:
        with closing(HTTPConnection(self.http_address, timeout=_STATUS_SECONDS)) as connection:
            connection.request("GET", "/api/set")
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(f"/api/set answers {response.status}")
            return dict(json.load(response))

    def log_position(self) -> int:
        """About where the log ends, from the offset id of a message that this sends."""
        with closing(remoting.Client(self.broker_address)) as client:
            client.call(remoting.create_topic(_PROBE_TOPIC))
            return int(client.call(remoting.send(_PROBE_TOPIC, "probe"))["msgId"][-16:], 16)

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data)

    @contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.broker.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.broker.pid, signal.SIGCONT)


class ReplicaSet:
    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        # As of the last wait for the whole set.
        self.leader, self.term = members[0], 0

    @property
    def follower(self) -> Member:
        return next(member for member in self.members if member is not self.leader)

    def await_whole(self, seconds: float = PATIENCE_SECONDS) -> None:
        wait_until("all members to vote and be in step", self._is_whole, seconds)

    def has_held_election(self) -> bool:
        return bool(self.leader.status()["term"] != self.term)

    def _is_whole(self) -> bool:
        if not all(member.broker.running for member in self.members):
            raise RuntimeError("a member has exited")
        statuses = [member.status() for member in self.members]
        # The leader may not yet have noticed that a member is a new process.
        if any(it["phase"] != "running" or it["leader"] is None for it in statuses):
            return False
        for member, status in zip(self.members, statuses, strict=True):
            if status["leader"] == status["address"]:
                self.leader, self.term = member, status["term"]
                voters = [it for it in status["members"] if it["role"] in ("leader", "follower")]
                return sum(it["is_in_step"] for it in voters) == COPIES
        return False


@contextmanager
def replica_set(binary: Path, directory: Path, flags: Sequence[str]) -> Iterator[ReplicaSet]:
    ports = [free_port() for _ in range(COPIES)]
    peers = ",".join(f"127.0.0.1:{port}" for port in ports)
    with ExitStack() as running:
        members = []
        for number, port in enumerate(ports, 1):
            own = [f"--peers={peers}", f"--node-id={number}", f"--peer-port={port}", *flags]
            members.append(running.enter_context(Member(binary, directory / f"{number}", own)))
        whole = ReplicaSet(members)
        whole.await_whole()
        yield whole
