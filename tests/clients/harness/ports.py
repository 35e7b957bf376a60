"""Finds unused loopback ports."""

import random
import socket
from collections.abc import Sequence

# Below the kernel's ephemeral range, so that no client takes a port while its server restarts.
_CANDIDATES = range(20_000, 30_000)
# A broker also listens this far from its port.
VIP_DISTANCE = -2
_handed_out: set[int] = set()


def free_port(neighbours: Sequence[int] = ()) -> int:
    """An unused port, such that those at the distances in `neighbours` are unused too."""
    for port in random.sample(_CANDIDATES, 1_000):
        wanted = {port, *(port + distance for distance in neighbours)}
        if _handed_out.isdisjoint(wanted) and all(map(_can_bind, wanted)):
            _handed_out.update(wanted)
            return port
    raise OSError("found no free port on 127.0.0.1")


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
