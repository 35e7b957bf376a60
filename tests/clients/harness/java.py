"""Command lines for JVMs that stay on loopback and inside a folder of their own."""

import socket
from collections.abc import Sequence
from pathlib import Path


def java_command(home: Path, class_path: str, flags: Sequence[str] = ()) -> list[str]:
    """`java` and its options, up to the main class. RocketMQ's logs and state go under `home`."""
    home.mkdir(parents=True, exist_ok=True)
    # With a hosts file the JVM asks no DNS server, so RocketMQ's default addresses cannot resolve.
    hosts = home / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    return [
        "java",
        f"-Duser.home={home}",
        f"-Djdk.net.hosts.file={hosts}",
        "-Djava.net.preferIPv4Stack=true",
        "-Dfile.encoding=UTF-8",
        *flags,
        "-cp",
        class_path,
    ]
