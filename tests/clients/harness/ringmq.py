"""Builds and runs ringmq."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from .paths import REPOSITORY, TARGET
from .ports import VIP_DISTANCE, free_port
from .process import Process
from .server import Server


def build_ringmq(binary: str = "ringmq", release: bool = True) -> Path:
    """Builds one of the package's binaries."""
    profile = "release" if release else "dev"
    command = ["cargo", "build", "--profile", profile, "--bin", binary]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return TARGET / ("release" if release else "debug") / binary


class Ringmq(Server):
    """`ringmq serve`, with its data and its log in `directory`."""

    def __init__(
        self,
        binary: Path,
        directory: Path,
        flags: Sequence[str] = (),
        launcher: Sequence[str] = (),
        host: str = "127.0.0.1",
    ) -> None:
        """`launcher` goes before the command, and must exec it: `taskset -c 0`, for example."""
        namesrv_port, grpc_port, http_port = free_port(), free_port(), free_port()
        broker_port = free_port([VIP_DISTANCE])
        self.http_address = f"{host}:{http_port}"
        command = [
            *launcher,
            str(binary.resolve()),
            "serve",
            *("--data-dir", str(directory / "data")),
            *("--namesrv-port", str(namesrv_port)),
            *("--broker-port", str(broker_port)),
            *("--grpc-port", str(grpc_port)),
            *("--http-port", str(http_port)),
            *(() if host == "127.0.0.1" else ("--listen", host, "--allow-anonymous")),
            *flags,
        ]
        process = Process(command, "^ringmq ready", directory / "broker.log")
        super().__init__(namesrv_port, broker_port, [process], grpc_port, host)
