"""Builds the drivers in grpc_api/drivers/, each into a folder under target/."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from grpc_api.libraries import LIBRARIES
from harness import ROCKETMQ_VERSION, class_path, java_command

from .java_suite import JVM_FLAGS, compile_java
from .suite import OUTPUT, SOURCES

_SOURCES = SOURCES / "grpc_api" / "drivers"
_BUILT = OUTPUT / "drivers"
PYTHON = _BUILT / "python" / "bin" / "python"


class Driver(NamedTuple):
    build: Callable[[], None]
    # Takes the folder for the driver's logs.
    command: Callable[[Path], list[str]]


def _java_driver(source: Path, artifact: str, *helpers: Path) -> Driver:
    main = source.stem

    def libraries() -> str:
        return class_path("com.google.code.gson:gson:2.11.0", f"org.apache.rocketmq:{artifact}")

    @functools.cache
    def build() -> None:
        sources = [_SOURCES / "java" / "Driver.java", source, *helpers]
        compile_java(sources, libraries(), _BUILT / main)

    def command(home: Path) -> list[str]:
        return [*java_command(home, f"{_BUILT / main}{os.pathsep}{libraries()}", JVM_FLAGS), main]

    return Driver(build, command)


def _pinned(library: str, file: str, prefix: str) -> Path:
    """A driver's manifest, once it is seen to name the version that the docs are checked for."""
    path, pin = _SOURCES / library / file, prefix + LIBRARIES[library].version
    if pin not in path.read_text():
        sys.exit(f"{path} lacks `{pin}`: make it agree with grpc_api/libraries.py")
    return path


def _build_go() -> None:
    module = _pinned("go", "go.mod", "golang/v5 v")
    subprocess.run(["go", "build", "-o", _BUILT / "go"], cwd=module.parent, check=True)


def _build_python() -> None:
    requirements = _pinned("python", "requirements.txt", "rocketmq-python-client==")
    if not PYTHON.with_name("pip").exists():
        subprocess.run([sys.executable, "-m", "venv", PYTHON.parents[1]], check=True)
    options = ["--quiet", "--disable-pip-version-check", "--requirement", str(requirements)]
    subprocess.run([PYTHON, "-m", "pip", "install", *options], check=True)


def _build_node() -> None:
    manifest = _pinned("node", "package.json", '"rocketmq-client-nodejs": "')
    shutil.copytree(manifest.parent, _BUILT / "node", dirs_exist_ok=True)
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(["npm", "ci", *options], cwd=_BUILT / "node", check=True)


def _build_rust() -> None:
    manifest = _pinned("rust", "Cargo.toml", 'rocketmq = "=')
    options = ["--locked", "--manifest-path", str(manifest), "--target-dir", str(_BUILT / "rust")]
    subprocess.run(["cargo", "build", "--examples", *options], check=True)


def _command(*words: str | Path) -> Callable[[Path], list[str]]:
    return lambda _home: list(map(str, words))


DRIVERS = {
    "remoting": _java_driver(
        _SOURCES / "java" / "RemotingDriver.java", f"rocketmq-client:{ROCKETMQ_VERSION}"
    ),
    "cluster": _java_driver(
        SOURCES / "cluster" / "support" / "ClusterDriver.java",
        f"rocketmq-tools:{ROCKETMQ_VERSION}",
        SOURCES / "java" / "v5" / "support" / "Mqadmin.java",
    ),
    "java": _java_driver(
        _SOURCES / "java" / "GrpcDriver.java", f"rocketmq-client-java:{LIBRARIES['java'].version}"
    ),
    "go": Driver(_build_go, _command(_BUILT / "go")),
    "python": Driver(
        _build_python,
        _command(PYTHON, _SOURCES / "python" / "on_loopback.py", _SOURCES / "python" / "driver.py"),
    ),
    "node": Driver(_build_node, _command("node", _BUILT / "node" / "driver.js")),
    "rust": Driver(_build_rust, _command(_BUILT / "rust" / "debug" / "examples" / "driver")),
}


def environment(names: Iterable[str], home: Path) -> list[str]:
    """Arguments of `env` for a Python program that starts these drivers."""
    home.mkdir(parents=True, exist_ok=True)
    commands = {name: DRIVERS[name].command(home) for name in names}
    # The clients would send their traffic to a proxy that the environment names.
    direct = [f"{name}=127.0.0.1" for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy")]
    return [*direct, f"HOME={home}", f"PYTHONPATH={SOURCES}", f"DRIVERS={json.dumps(commands)}"]
