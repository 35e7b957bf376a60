"""A replica set whose members each have a host, and the faults that a test can inflict on them."""

import base64
import http.client
import json
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from cluster.support.hosts import Host, Network
from grpc_api.support.waiting import PATIENCE_SECONDS, wait_until
from harness import Process

NAMESRV_PORT, BROKER_PORT, GRPC_PORT, HTTP_PORT, PEER_PORT = 9876, 10911, 8081, 9880, 10912
_FLAGS = ("--cores=2", "--memory-limit=512MiB", "--segment-size=1MiB")

# The JSON of /api/set.
Status = dict[str, Any]


class Member:
    def __init__(self, host: Host, binary: Path, folder: Path, admin_secret: str) -> None:
        self.host = host
        password = base64.b64encode(f"admin:{admin_secret}".encode()).decode()
        self._headers = {"Authorization": f"Basic {password}"} if admin_secret else {}
        self.address = f"{host.address}:{PEER_PORT}"
        self.data = folder / host.address / "data"
        # These two are for its next start.
        self.binary = binary
        self.flags: list[str] = []
        self._process: Process | None = None
        self._is_paused = False
        self._is_silent = False
        self._has_rules = False

    def __repr__(self) -> str:
        return self.host.address

    @property
    def answers(self) -> bool:
        """Whether the test has left it able to."""
        return self._process is not None and not self._is_paused and not self._is_silent

    def start(self) -> None:
        command = [*self.host.launcher, str(self.binary), "serve", f"--data-dir={self.data}"]
        command += [f"--listen={self.host.address}", *_FLAGS, *self.flags]
        self._process = Process(command, "^ringmq ready", self.data.with_name("broker.log"))
        self._process.start()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self.close()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
        self._process, self._is_paused = None, False

    def stop(self) -> None:
        process = self._signal(signal.SIGTERM)
        wait_until(f"{self} to stop", lambda: not process.running, 2 * PATIENCE_SECONDS)
        self._process = None
        assert process.stop() == 0, f"{self} did not stop cleanly"

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._is_paused = True

    def resume(self) -> None:
        self._signal(signal.SIGCONT)
        self._is_paused = False

    def wipe(self) -> None:
        shutil.rmtree(self.data)

    def drop_from(self, senders: Iterable["Member"], only_dials: bool = False) -> None:
        """Drops their packets. `only_dials` spares the connections that this member has opened."""
        addresses = ", ".join(sender.host.address for sender in senders)
        port = f"tcp dport {PEER_PORT}" if only_dials else ""
        self._drop("input", f"ip saddr {{ {addresses} }} {port}")

    def silence(self) -> None:
        """Drops every packet, as if the machine had lost power. No connection is closed."""
        self._is_silent = True
        self._drop("input", 'iifname "eth0"')
        self._drop("postrouting", 'oifname "eth0"')

    def heal(self) -> None:
        if self._has_rules:
            self._nft("flush ruleset")
        self._has_rules = self._is_silent = False

    def status(self) -> Status | None:
        assert self._process and self._process.running, f"{self} has ended by itself"
        try:
            with closing(http.client.HTTPConnection(self.host.address, HTTP_PORT, 5)) as connection:
                connection.request("GET", "/api/set", headers=self._headers)
                reply = connection.getresponse()
                return json.load(reply) if reply.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None

    def _signal(self, number: int) -> Process:
        assert self._process and self._process.running, f"{self} has ended by itself"
        os.kill(self._process.pid, number)
        return self._process

    def _drop(self, hook: str, match: str) -> None:
        self._has_rules = True
        chain = f"chain on_{hook} {{ type filter hook {hook} priority 0; {match} drop; }}"
        self._nft(f"table ip faults {{ {chain}\n}}")

    def _nft(self, script: str) -> None:
        nft = shutil.which("nft") or "/usr/sbin/nft"
        subprocess.run([*self.host.launcher, nft, "-f", "-"], input=script, text=True, check=True)


class ReplicaSet:
    """Three members, which last until `cleanup` closes."""

    def __init__(
        self,
        network: Network,
        binary: Path,
        folder: Path,
        cleanup: ExitStack,
        flags: Sequence[str],
        admin_secret: str = "",
    ) -> None:
        self._admin_secret = admin_secret
        self._network, self._binary, self._folder, self._cleanup = network, binary, folder, cleanup
        folder.mkdir()
        secret = folder / "peer.secret"
        secret.touch(0o600)
        secret.write_text(secrets.token_hex(32))
        self._flags = [f"--peer-secret-file={secret}", *flags]
        self._flags += [] if admin_secret else ["--allow-anonymous"]
        self.members = [self._new_member() for _ in range(3)]
        for member in self.members:
            member.flags = self._flags_with_peers()
            member.start()
        self.wait_until_all_vote()

    def _new_member(self) -> Member:
        member = Member(self._network.add_host(), self._binary, self._folder, self._admin_secret)
        self._cleanup.callback(member.close)
        return member

    def _flags_with_peers(self) -> list[str]:
        return [*self._flags, f"--peers={','.join(each.host.address for each in self.members)}"]

    def start_newcomer(self) -> Member:
        """It joins only after `ringmq cluster add`."""
        newcomer = self._new_member()
        self.members.append(newcomer)
        newcomer.flags = self._flags_with_peers()
        newcomer.start()
        return newcomer

    def addresses(self, port: int) -> str:
        return ";".join(f"{member.host.address}:{port}" for member in self.members)

    def others(self, member: Member) -> list[Member]:
        return [other for other in self.members if other is not member]

    def cut_off(self, member: Member) -> None:
        """From the other members, both ways. Clients still reach it."""
        member.drop_from(self.others(member))
        for other in self.others(member):
            other.drop_from([member])

    def heal(self) -> None:
        for member in self.members:
            member.heal()

    def statuses(self) -> dict[Member, Status]:
        asked = ((member, member.status()) for member in self.members if member.answers)
        return {member: status for member, status in asked if status}

    def leader(self) -> Member:
        """Waits until a member leads in the newest term that any knows."""
        found: list[Member] = []

        def look() -> list[Member]:
            statuses = self.statuses()
            term = max((status["term"] for status in statuses.values()), default=0)
            found.extend(
                member
                for member, status in statuses.items()
                if (status["leader"], status["term"]) == (member.address, term)
            )
            return found

        wait_until(lambda: f"a leader: {self.statuses()}", look)
        return found[0]

    def wait_until_all_vote(self) -> None:
        """Until all name one leader, which lists just them, as voters that are in step."""

        def is_whole() -> bool:
            statuses = self.statuses()
            leaders = {status["leader"] for status in statuses.values()}
            own = [status for status in statuses.values() if {status["address"]} == leaders]
            if len(statuses) < len(self.members) or not own:
                return False
            listed = [
                (each["address"], each["role"] in ("leader", "follower") and each["is_in_step"])
                for each in own[0]["members"]
            ]
            are_running = all(status["phase"] == "running" for status in statuses.values())
            return are_running and sorted(listed) == sorted((it.address, True) for it in statuses)

        wait_until(lambda: f"every member to vote: {self.statuses()}", is_whole)

    def begin_change(self, action: str, member: Member) -> "subprocess.Popen[bytes]":
        """Starts `ringmq cluster ACTION`. Its output goes to commands.log."""
        hosts = (each.host.address for each in self.members if each.answers)
        servers = ";".join(f"{host}:{NAMESRV_PORT}" for host in hosts)
        words = [str(self._binary), "cluster", action, member.host.address, f"--server={servers}"]
        with (self._folder / "commands.log").open("a") as log:
            print(*words, file=log, flush=True)
            command = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._cleanup.callback(command.kill)
        return command

    def change(self, action: str, member: Member) -> None:
        """Runs the command again until it succeeds, as an operator would after a fault."""
        wait_until(
            f"`cluster {action} {member}` to succeed; see commands.log",
            lambda: self.begin_change(action, member).wait(2 * PATIENCE_SECONDS) == 0,
        )

    def make_leader(self, member: Member) -> None:
        self.change("transfer", member)
        wait_until(f"{member} to lead", lambda: self.leader() is member)
