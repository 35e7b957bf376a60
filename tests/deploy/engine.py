"""Podman with a storage of its own, and the image built in it without a registry."""

import os
import resource
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from files import DEPLOY, ROOT, run

WORK = ROOT / "target/deploy"
PATIENCE_SECONDS = 60
T = TypeVar("T")


def podman(*words: str | Path) -> str:
    return run("podman", *words)


def eventually(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return attempt()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def allowed_limits(wanted: dict[str, int]) -> dict[str, int]:
    """Lowers limits to this process's own, which a container may not be able to exceed."""
    limits = {}
    # Podman's defaults for these two are very high.
    for name, value in {"nofile": 131072, "nproc": 4096, **wanted}.items():
        hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[1]
        limits[name] = value if hard == resource.RLIM_INFINITY else min(value, hard)
    return limits


def limit_flags(wanted: dict[str, int]) -> list[str]:
    return [f"--ulimit={name}={value}" for name, value in allowed_limits(wanted).items()]


def write_secrets(folder: Path, owner: int, group: int, mode: int) -> None:
    folder.mkdir(parents=True)
    for name in ("admin", "peer"):
        (folder / name).write_text(os.urandom(16).hex())
        (folder / name).chmod(mode)
        os.chown(folder / name, owner, group)


def configure() -> None:
    """Keeps Podman away from the machine's own images, containers and networks."""
    WORK.mkdir(parents=True, exist_ok=True)
    storage, engine = WORK / "storage.conf", WORK / "containers.conf"
    storage.write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{WORK}/storage"\nrunroot = "{WORK}/run"\n'
    )
    limits = [f"{name}={value}:{value}" for name, value in allowed_limits({}).items()]
    engine.write_text(
        f"[containers]\ndefault_ulimits = {limits}\n"
        f'[network]\nnetwork_backend = "netavark"\nnetwork_config_dir = "{WORK}/networks"\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        f'tmp_dir = "{WORK}/libpod"\n'
    )
    os.environ.update(CONTAINERS_STORAGE_CONF=str(storage), CONTAINERS_CONF=str(engine))


def remove_containers() -> None:
    podman("pod", "rm", "--all", "--force", "--time=0")
    podman("rm", "--all", "--force", "--time=0")
    podman("volume", "rm", "--all")
    podman("network", "prune", "--force")


def build_image(base: Path, binary: Path) -> None:
    """Builds the Dockerfile on stand-ins for its two bases. Their `cargo` only copies `binary`."""
    podman("import", base, "docker.io/library/debian:bookworm-slim")
    folder = WORK / "rust"
    folder.mkdir(exist_ok=True)
    shutil.copy(binary, folder / "ringmq")
    (folder / "cargo").write_text(
        "#!/bin/sh\ntest -f Cargo.lock && install -D /opt/ringmq target/release/ringmq\n"
    )
    (folder / "cargo").chmod(0o755)
    (folder / "Dockerfile").write_text(
        "FROM debian:bookworm-slim\nCOPY ringmq /opt/\nCOPY cargo /usr/local/bin/\n"
    )
    build = ["build", "--pull=never", "--network=host"]
    podman(*build, "--tag=docker.io/library/rust:1-bookworm", folder)
    podman(*build, "--tag=ringmq", "--file", DEPLOY / "Dockerfile", ROOT)
