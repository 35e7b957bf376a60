"""The tests in replication/, which start their own replica sets."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from grpc_api.libraries import LIBRARIES
from harness import ROCKETMQ_VERSION, class_path, fetch_rocketmq, java_command

from .java_suite import JVM_FLAGS, compile_java
from .suite import OUTPUT, SOURCES

_SOURCES = SOURCES / "replication" / "drivers"
_BUILT = OUTPUT / "replication"
# Each driver's main class and library.
_JAVA = {
    "java5": ("SignedLoad", f"rocketmq-client:{ROCKETMQ_VERSION}"),
    "java4": ("RemotingLoad", "rocketmq-client:4.9.8"),
    "grpc-java": ("GrpcLoad", f"rocketmq-client-java:{LIBRARIES['java'].version}"),
}


def _libraries(artifact: str) -> str:
    return class_path(f"org.apache.rocketmq:{artifact}")


class ReplicationSuite:
    def __init__(self, name: str, *options: str) -> None:
        self.name = name
        # For `python -m replication`.
        self.options = list(options)

    def features(self) -> set[str]:
        return {self.name}

    def build(self) -> None:
        fetch_rocketmq()
        for name, (main, artifact) in _JAVA.items():
            classes = {"Load", main, *(["RemotingLoad"] if main == "SignedLoad" else [])}
            sources = [_SOURCES / f"{each}.java" for each in sorted(classes)]
            compile_java(sources, _libraries(artifact), _BUILT / name)
        go_build = ["go", "build", "-o", str(_BUILT / "go"), "./load"]
        subprocess.run(go_build, cwd=SOURCES / "go", check=True)

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        drivers = {"go": ["env", "ROCKETMQ_GO_LOG_LEVEL=fatal", str(_BUILT / "go")]}
        for name, (main, artifact) in _JAVA.items():
            classes = f"{_BUILT / name}{os.pathsep}{_libraries(artifact)}"
            drivers[name] = [*java_command(home / name, classes, JVM_FLAGS), main]
        environment = [f"HOME={home}", f"PYTHONPATH={SOURCES}", f"DRIVERS={json.dumps(drivers)}"]
        tests = [
            sys.executable,
            "-m",
            "replication",
            *self.options,
            "--",
            name_filter,
            str(home.parent),
        ]
        # In a network of its own, so that no other suite's clients see the hosts that it makes.
        return ["env", *environment, "unshare", "--net", *tests]
