"""Starts Kafka and NATS behind the harness's interface. Each has one address for both roles."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import Process, Server, free_port, java_command

from .tools import NATS_SERVER, fetch_kafka

_CLUSTER_ID = "cmluZ21xLWNvbXBhcmUtMQ"


def kafka(directory: Path, properties: Mapping[str, str], jvm_flags: Sequence[str]) -> Server:
    port, controller_port = free_port(), free_port()
    settings = {
        "process.roles": "broker,controller",
        "node.id": "1",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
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


def nats(directory: Path) -> Server:
    port = free_port()
    command = [
        str(NATS_SERVER),
        *("--addr", "127.0.0.1", "--port", str(port)),
        *("--jetstream", "--store_dir", str(directory / "data")),
    ]
    return Server(port, port, [Process(command, "Server is ready", directory / "broker.log")])
