"""Hosts on one switch: network namespaces, joined by a bridge in that of this process."""

import subprocess
from contextlib import ExitStack

from harness.netns import in_loopback_namespace

# A range that is reserved for examples.
_SUBNET = "192.0.2"
_SWITCH = "switch"


def _ip(command: str, launcher: tuple[str, ...] = ()) -> None:
    subprocess.run([*launcher, "ip", *command.split()], check=True)


class Host:
    def __init__(self, number: int, holder: int) -> None:
        """`holder` is a process in the host's namespace."""
        self.address = f"{_SUBNET}.{number}"
        # Goes before a command that is to run on this host.
        self.launcher = ("nsenter", f"--net=/proc/{holder}/ns/net")
        self._port = f"port{number}"
        _ip(f"link add {self._port} up type veth peer name eth0 netns {holder}")
        for command in (
            f"addr add {self.address}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        ):
            _ip(command, self.launcher)
        self.connect()

    def connect(self) -> None:
        _ip(f"link set {self._port} master {_SWITCH}")

    def cut_off(self) -> None:
        """Packets vanish both ways. The host's link stays up, and no connection is closed."""
        _ip(f"link set {self._port} nomaster")


class Network:
    """This process is the first host. The others last until `cleanup` closes."""

    address = f"{_SUBNET}.1"

    def __init__(self, cleanup: ExitStack) -> None:
        assert in_loopback_namespace(), "hosts are made only in a network of the tests' own"
        self._cleanup = cleanup
        self._hosts = 1
        # Without an address of its own, a bridge takes a port's, and changes it when that leaves.
        _ip(f"link add {_SWITCH} address 02:00:00:00:00:02 up type bridge")
        _ip(f"addr add {self.address}/24 dev {_SWITCH}")

    def add_host(self) -> Host:
        # It says when its namespace exists, and ends with its input, however this process ends.
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._cleanup.enter_context(holder)
        assert holder.stdout and holder.stdout.readline(), "could not make a network namespace"
        self._hosts += 1
        return Host(self._hosts, holder.pid)
