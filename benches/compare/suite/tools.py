"""Fetches and builds the programs that a run needs, all under target/."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY, ROCKETMQ_VERSION, TARGET, class_path

KAFKA_VERSION = "4.4.0"
NATS_VERSION = "2.15.3"
MATPLOTLIB_VERSION = "3.11.2"

_SOURCES = REPOSITORY / "benches" / "compare"
_BIN = TARGET / "compare" / "bin"
DRIVER = _BIN / "driver"
NATS_SERVER = _BIN / f"nats-{NATS_VERSION}" / "nats-server"
SYNC_SENDERS = _SOURCES / "SyncSenders.java"
_VENV = TARGET / "compare" / "venv"


@dataclass(frozen=True)
class Tools:
    ringmq: Path
    loadgen: Path


def build_driver() -> None:
    subprocess.run(["go", "build", "-o", DRIVER, "."], cwd=_SOURCES / "driver", check=True)


def fetch_nats() -> None:
    if not NATS_SERVER.exists():
        module = f"github.com/nats-io/nats-server/v2@v{NATS_VERSION}"
        environment = {**os.environ, "GOBIN": str(NATS_SERVER.parent)}
        subprocess.run(["go", "install", module], env=environment, check=True)


def fetch_matplotlib() -> Path:
    """Returns a Python that has it."""
    python = _VENV / "bin" / "python"
    if not any(_VENV.glob(f"lib/*/site-packages/matplotlib-{MATPLOTLIB_VERSION}.*")):
        subprocess.run([sys.executable, "-m", "venv", _VENV], check=True)
        package = f"matplotlib=={MATPLOTLIB_VERSION}"
        subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
    return python


def fetch_kafka() -> str:
    # Kafka's jars bring no logger, and its log is how it says that it is ready.
    return class_path(
        f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36"
    )


def fetch_java_client() -> str:
    return class_path(f"org.apache.rocketmq:rocketmq-client:{ROCKETMQ_VERSION}")
