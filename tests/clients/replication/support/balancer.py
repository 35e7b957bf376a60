"""HAProxy on a host of its own, as the shared address of a set."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cluster.support.hosts import Host
from harness import Process

from .members import BROKER_PORT, GRPC_PORT, HTTP_PORT, NAMESRV_PORT, Member

# A failed check closes no connection, since a member that is stopping or electing still serves
# those that it has. TCP itself ends the ones to a silent machine, after 2 s.
_DEFAULTS = f"""
defaults
    mode tcp
    timeout connect 500ms
    timeout client 10m
    timeout server 10m
    retries 3
    option redispatch 1
    option srvtcpka
    srvtcpka-idle 1s
    srvtcpka-intvl 1s
    option httpchk GET /readyz
    default-server check port {HTTP_PORT} inter 300ms fall 3 rise 1
"""


def balancer(host: Host, members: Sequence[Member], folder: Path) -> Process:
    haproxy = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")
    assert haproxy, "this test needs HAProxy: install Debian's package haproxy"
    lines = [_DEFAULTS]
    for port in (NAMESRV_PORT, BROKER_PORT, GRPC_PORT):
        lines += [f"listen port-{port}", f"    bind {host.address}:{port}"]
        # HAProxy 2.6 ignores `tcp-ut` in `default-server`.
        lines += [f"    server {each} {each.host.address}:{port} tcp-ut 2s" for each in members]
    configuration = folder / "haproxy.cfg"
    configuration.write_text("\n".join(["global", "    maxconn 1000", *lines, ""]))
    command = [*host.launcher, haproxy, "-db", "-V", "-f", str(configuration)]
    return Process(command, "^Using .* as the polling mechanism", folder / "haproxy.log")
