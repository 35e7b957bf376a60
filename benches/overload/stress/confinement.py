"""A disk that belongs to one broker, and is removed after it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DISK_BYTES = 2 << 30


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


@contextmanager
def own_disk(folder: Path) -> Iterator[Path]:
    """An ext4 file system in a file. It needs root."""
    image, mount = folder / "disk.img", folder / "disk"
    mount.mkdir()
    with image.open("wb") as file:
        file.truncate(_DISK_BYTES)
    _run("mkfs.ext4", "-q", image)
    _run("mount", "-o", "loop", image, mount)
    try:
        yield mount
    finally:
        # Lazily, since a killed broker's last writes may still hold it.
        _run("umount", "--lazy", mount)


@contextmanager
def frozen(mount: Path) -> Iterator[None]:
    if not (mount.is_mount() and mount.with_name("disk.img").exists()):
        raise ValueError(f"{mount} does not come from own_disk")
    _run("fsfreeze", "--freeze", mount)
    try:
        yield
    finally:
        _run("fsfreeze", "--unfreeze", mount)
