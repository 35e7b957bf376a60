"""Confines the running script to a network that has only loopback."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_INSIDE = "LOOPBACK_NAMESPACE"
_SIOCSIFFLAGS = 0x8914
_SIOCSIFHWADDR = 0x8924
_IFF_UP = 0x1
_ARPHRD_LOOPBACK = 772
# A user namespace is the second choice, because it costs root its unlimited locked memory.
_UNSHARE = (["unshare", "--net"], ["unshare", "--net", "--map-root-user"])


def enter_loopback_namespace() -> bool:
    """Runs this script again, from its start, in a new network namespace.

    Returns True in that second run, and False where namespaces are not permitted. Fetch all
    dependencies first. The reason is RocketMQ's replication port, which ignores `bindAddress`.
    """
    if in_loopback_namespace():
        _bring_up_loopback()
        return True
    for unshare in _UNSHARE if shutil.which("unshare") else ():
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode == 0:
            sys.stdout.flush()
            command = [*unshare, sys.executable, *sys.orig_argv[1:]]
            os.execvpe(command[0], command, {**os.environ, _INSIDE: "1"})
    return False


def in_loopback_namespace() -> bool:
    return bool(os.environ.get(_INSIDE))


def _bring_up_loopback() -> None:
    with socket.socket() as handle:
        # The Rust client panics unless some interface has a MAC address.
        address = struct.pack("16sH6s16x", b"lo", _ARPHRD_LOOPBACK, bytes([2, 0, 0, 0, 0, 1]))
        fcntl.ioctl(handle, _SIOCSIFHWADDR, address)
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
