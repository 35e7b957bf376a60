"""Starts and stops the brokers that the client suites and the benchmarks run against."""

from .java import java_command
from .maven import class_path
from .netns import enter_loopback_namespace
from .paths import REPOSITORY, TARGET, scratch_directory
from .ports import free_port
from .process import Process, StartError, exit_on_sigterm
from .ringmq import Ringmq, build_ringmq
from .rocketmq import ROCKETMQ_VERSION, NameServer, RocketMQ, fetch_rocketmq
from .server import Server

__all__ = [
    "REPOSITORY",
    "ROCKETMQ_VERSION",
    "TARGET",
    "NameServer",
    "Process",
    "Ringmq",
    "RocketMQ",
    "Server",
    "StartError",
    "build_ringmq",
    "class_path",
    "enter_loopback_namespace",
    "exit_on_sigterm",
    "fetch_rocketmq",
    "free_port",
    "java_command",
    "scratch_directory",
]
