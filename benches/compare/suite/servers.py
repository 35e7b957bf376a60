"""Starts Kafka and NATS behind the harness's interface. Each has one address for both roles."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import Process, Server, free_port, java_command

from .tools import NATS_SERVER, fetch_kafka

_CLUSTER_ID = "cmluZ21xLWNvbXBhcmUtMQ"


def kafka(
    directory: Path,
    properties: Mapping[str, str],
    jvm_flags: Sequence[str],
    node: int = 1,
    controller_port: int | None = None,
) -> Server:
    """Node 1 is also the controller, which the other nodes of a cluster find at its port."""
    port, controller_port = free_port(), controller_port or free_port()
    listener, controller = f"PLAINTEXT://127.0.0.1:{port}", f"127.0.0.1:{controller_port}"
    settings = {
        "process.roles": "broker,controller" if node == 1 else "broker",
        "node.id": str(node),
        "listeners": f"{listener},CONTROLLER://{controller}" if node == 1 else listener,
        "advertised.listeners": listener,
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": str(directory / "data"),
        **properties,
    }
    configuration = directory / "server.properties"
    configuration.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    storage_tool = [*java_command(directory, fetch_kafka()), "kafka.tools.StorageTool"]
    arguments = ["format", "--cluster-id", _CLUSTER_ID, "--config", str(configuration)]
    subprocess.run([*storage_tool, *arguments], check=True, capture_output=True, timeout=120)
    java = java_command(directory, fetch_kafka(), jvm_flags)
    command = [*java, "kafka.Kafka", str(configuration)]
    return Server(port, port, [Process(command, "Kafka Server started", directory / "broker.log")])


def nats(directory: Path, flags: Sequence[str] = ()) -> Server:
    port = free_port()
    command = [
        str(NATS_SERVER),
        *("--addr", "127.0.0.1", "--port", str(port)),
        *("--jetstream", "--store_dir", str(directory / "data")),
        *flags,
    ]
    return Server(port, port, [Process(command, "Server is ready", directory / "broker.log")])
