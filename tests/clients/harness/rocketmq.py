"""Runs Apache RocketMQ's name server, broker and proxy from their Maven jars."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from .java import java_command
from .maven import class_path
from .netns import in_loopback_namespace
from .ports import VIP_DISTANCE, free_port
from .process import Process, StartError
from .server import Server

ROCKETMQ_VERSION = "5.5.0"

# The store reaches into the JDK's direct buffers.
_OPENS = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("sun.nio.ch", "java.nio")]
_VIP_AND_REPLICATION_PORTS = (VIP_DISTANCE, 1)
_READY = "boot success"


def fetch_rocketmq(proxy: bool = False) -> None:
    """Fetches the servers' jars. Call it before the network is cut off."""
    _libraries("broker")
    if proxy:
        _libraries("proxy")


class NameServer(Process):
    """The name server alone, for brokers to join. Its log is in `directory`."""

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] | None = None,
        jvm_flags: Sequence[str] = ("-Xmx256m",),
        launcher: Sequence[str] = (),
        host: str = "127.0.0.1",
    ) -> None:
        self.port = free_port()
        self.address = f"{host}:{self.port}"
        settings = {**(properties or {}), "listenPort": str(self.port), "bindAddress": host}
        command = [*launcher, *rocketmq_command("namesrv", directory, settings, jvm_flags)]
        super().__init__(command, _READY, directory / "namesrv.log")


class RocketMQ(Server):
    """Both servers, with their data and logs in `directory`."""

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] | None = None,
        jvm_flags: Sequence[str] = ("-Xmx1g",),
        namesrv_jvm_flags: Sequence[str] = ("-Xmx256m",),
        launcher: Sequence[str] = (),
        proxy: Mapping[str, object] | None = None,
    ) -> None:
        """`properties` and `jvm_flags` are the broker's. `launcher` goes before both commands.

        With `proxy` settings, even empty ones, the broker runs inside the proxy ("local mode"),
        which serves gRPC.
        """
        namesrv = NameServer(directory, jvm_flags=namesrv_jvm_flags, launcher=launcher)
        broker_port = free_port(_VIP_AND_REPLICATION_PORTS)
        broker_settings = {
            "brokerClusterName": "DefaultCluster",
            "brokerName": "broker-a",
            "brokerId": "0",
            "storePathRootDir": str(directory / "data"),
            **(properties or {}),
            "namesrvAddr": namesrv.address,
            "listenPort": str(broker_port),
            "haListenPort": str(broker_port + 1),
            "bindAddress": "127.0.0.1",
            "brokerIP1": "127.0.0.1",
            "brokerIP2": "127.0.0.1",
        }
        if proxy is None:
            grpc_port = None
            command = [
                *launcher,
                *rocketmq_command("broker", directory, broker_settings, jvm_flags),
            ]
            broker = Process(command, _READY, directory / "broker.log")
        else:
            grpc_port = free_port()
            proxy_settings = {**proxy, "grpcServerPort": grpc_port}
            broker = _proxy(directory, broker_settings, proxy_settings, jvm_flags, launcher)
        super().__init__(namesrv.port, broker_port, [namesrv, broker], grpc_port)


def rocketmq_command(
    role: str, directory: Path, settings: Mapping[str, str], jvm_flags: Sequence[str]
) -> list[str]:
    """Writes the settings of a `namesrv` or a `broker`, and returns the command that starts it."""
    home = directory / role
    java = _java(home, _libraries("broker"), jvm_flags)
    configuration = _write_properties(home / f"{role}.properties", settings)
    main = f"org.apache.rocketmq.{role}.{role.capitalize()}Startup"
    return [*java, main, "-c", configuration]


def _proxy(
    directory: Path,
    broker_settings: Mapping[str, str],
    proxy_settings: Mapping[str, object],
    jvm_flags: Sequence[str],
    launcher: Sequence[str],
) -> Process:
    if not in_loopback_namespace():
        raise StartError(
            "RocketMQ's proxy listens on every interface, so it runs only in a network namespace, "
            "and `unshare --net` is not permitted here"
        )
    home = directory / "broker"
    java = _java(home, _libraries("proxy"), jvm_flags)
    settings = {
        **proxy_settings,
        "proxyMode": "local",
        "brokerConfigPath": _write_properties(home / "broker.properties", broker_settings),
        "namesrvAddr": broker_settings["namesrvAddr"],
        "rocketMQClusterName": broker_settings["brokerClusterName"],
        "localServeAddr": "127.0.0.1",
        "remotingListenPort": free_port(),
    }
    configuration = home / "proxy.json"
    configuration.write_text(json.dumps(settings))
    command = [
        *launcher,
        *java,
        "org.apache.rocketmq.proxy.ProxyStartup",
        "-pc",
        str(configuration),
    ]
    return Process(command, "startup successfully", directory / "broker.log")


def _libraries(module: str) -> str:
    return class_path(
        f"org.apache.rocketmq:rocketmq-{module}:{ROCKETMQ_VERSION}",
        f"org.apache.rocketmq:rocketmq-namesrv:{ROCKETMQ_VERSION}",
    )


def _java(home: Path, libraries: str, jvm_flags: Sequence[str]) -> list[str]:
    return java_command(home, libraries, [f"-Drocketmq.home.dir={home}", *_OPENS, *jvm_flags])


def _write_properties(path: Path, settings: Mapping[str, str]) -> str:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return str(path)
