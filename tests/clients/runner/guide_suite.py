"""The programs and commands in docs/guides/. Each page starts a broker of its own."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import ROCKETMQ_VERSION, class_path, java_command

from .drivers import DRIVERS, PYTHON, environment
from .java_suite import JVM_FLAGS
from .suite import SOURCES

_DRIVERS = SOURCES / "grpc_api" / "drivers"
_JAVA_CLIENT = f"org.apache.rocketmq:rocketmq-client:{ROCKETMQ_VERSION}"


class GuideSuite:
    name = "guides"

    def features(self) -> set[str]:
        return {self.name}

    def build(self) -> None:
        class_path(_JAVA_CLIENT)
        # The guides use the same libraries as these drivers.
        DRIVERS["go"].build()
        DRIVERS["python"].build()

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        # A page's own `-cp` comes later on the command line, and replaces this one.
        java, *java_options = java_command(home, ".", JVM_FLAGS)
        tools = {
            "java": [shutil.which(java), *java_options],
            "python": [str(PYTHON), str(_DRIVERS / "python" / "on_loopback.py")],
        }
        # The tests have another HOME, under which Go would find neither modules nor its cache.
        names = ("GOMODCACHE", "GOCACHE", "GOENV")
        go = json.loads(subprocess.check_output(["go", "env", "-json", *names]))
        variables = [
            *(f"{name}={go[name]}" for name in names),
            "GOPROXY=off",
            f"GUIDE_TOOLS={json.dumps(tools)}",
            f"GUIDE_JARS={class_path(_JAVA_CLIENT)}",
            f"GUIDE_GO_MODULE={_DRIVERS / 'go'}",
        ]
        tests = [sys.executable, "-m", "guides", name_filter, str(home.parent)]
        return ["env", *environment((), home), *variables, *tests]
