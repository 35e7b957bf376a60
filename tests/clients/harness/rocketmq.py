"""Runs Apache RocketMQ's name server and broker from their Maven jars."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .java import java_command
from .maven import class_path
from .ports import free_port
from .process import Process
from .server import Server

ROCKETMQ_VERSION = "5.5.0"

# The store reaches into the JDK's direct buffers.
_OPENS = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("sun.nio.ch", "java.nio")]
_VIP_AND_REPLICATION_PORTS = (-2, 1)


def fetch_rocketmq() -> str:
    """The class path of both servers. Call it before the network is cut off."""
    return class_path(
        f"org.apache.rocketmq:rocketmq-broker:{ROCKETMQ_VERSION}",
        f"org.apache.rocketmq:rocketmq-namesrv:{ROCKETMQ_VERSION}",
    )


class RocketMQ(Server):
    """Both servers, with their data and logs in `directory`."""

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] | None = None,
        jvm_flags: Sequence[str] = ("-Xmx1g",),
        namesrv_jvm_flags: Sequence[str] = ("-Xmx256m",),
        launcher: Sequence[str] = (),
    ) -> None:
        """`properties` and `jvm_flags` are the broker's. `launcher` goes before both commands."""
        namesrv_port, broker_port = free_port(), free_port(_VIP_AND_REPLICATION_PORTS)
        namesrv_settings = {"listenPort": str(namesrv_port), "bindAddress": "127.0.0.1"}
        broker_settings = {
            "brokerClusterName": "DefaultCluster",
            "brokerName": "broker-a",
            "brokerId": "0",
            "storePathRootDir": str(directory / "data"),
            **(properties or {}),
            "namesrvAddr": f"127.0.0.1:{namesrv_port}",
            "listenPort": str(broker_port),
            "haListenPort": str(broker_port + 1),
            "bindAddress": "127.0.0.1",
            "brokerIP1": "127.0.0.1",
            "brokerIP2": "127.0.0.1",
        }
        processes = [
            _process("namesrv", directory, namesrv_settings, namesrv_jvm_flags, launcher),
            _process("broker", directory, broker_settings, jvm_flags, launcher),
        ]
        super().__init__(namesrv_port, broker_port, processes)


def _process(
    role: str,
    directory: Path,
    settings: Mapping[str, str],
    jvm_flags: Sequence[str],
    launcher: Sequence[str],
) -> Process:
    home = directory / role
    java = java_command(
        home, fetch_rocketmq(), [f"-Drocketmq.home.dir={home}", *_OPENS, *jvm_flags]
    )
    configuration = home / f"{role}.properties"
    configuration.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    main = f"org.apache.rocketmq.{role}.{role.capitalize()}Startup"
    command = [*launcher, *java, main, "-c", str(configuration)]
    return Process(command, "boot success", directory / f"{role}.log")
