"""The JUnit tests, compiled against one version of the Java client."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import class_path, java_command

from .suite import OUTPUT, SOURCES, camel_case

JUNIT = (
    "org.junit.jupiter:junit-jupiter:5.11.4",
    "org.junit.platform:junit-platform-launcher:1.11.4",
)
# Applications still use the deprecated pull consumer. The other two concern the client's jars.
_LINT = ["-Xlint:all,-deprecation,-classfile,-path", "-Werror"]
JVM_FLAGS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    f"-Dlogback.configurationFile={SOURCES / 'java' / 'v4' / 'logback.xml'}",
]


def compile_java(sources: Sequence[Path], libraries: str, classes: Path) -> None:
    shutil.rmtree(classes, ignore_errors=True)
    options = [*_LINT, "-proc:none", "-encoding", "UTF-8", "-cp", libraries]
    subprocess.run(["javac", *options, "-d", classes, *sources], check=True)


class JavaSuite:
    def __init__(self, version: str) -> None:
        self.name = f"java{version[0]}"
        self._version = version
        self._folders = [SOURCES / "java" / "shared", SOURCES / "java" / f"v{version[0]}"]
        self._classes = OUTPUT / self.name

    def features(self) -> set[str]:
        names = (path.name.removesuffix("Test.java") for path in self._files("*Test.java"))
        return {re.sub(r"\B(?=[A-Z])", "-", name).lower() for name in names}

    def build(self) -> None:
        compile_java(self._sources(), self._libraries(), self._classes)

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        java = java_command(home, f"{self._classes}{os.pathsep}{self._libraries()}", JVM_FLAGS)
        classes = [f"{camel_case(feature)}Test" for feature in features]
        return [*java, "support.Main", name_filter, *classes]

    def _libraries(self) -> str:
        client = class_path(f"org.apache.rocketmq:rocketmq-tools:{self._version}")
        return f"{client}{os.pathsep}{class_path(*JUNIT)}"

    def _sources(self) -> list[Path]:
        return self._files("**/*.java")

    def _files(self, pattern: str) -> list[Path]:
        return sorted(path for folder in self._folders for path in folder.glob(pattern))
