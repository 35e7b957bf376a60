"""A memory limit that belongs to one broker, and is removed after it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_SAMPLE_SECONDS = 0.01


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+):?\s+(\d+)", path.read_text())}


class Limit:
    """A child of this process's cgroup. If none can be made, the broker is only told the limit."""

    def __init__(self, size: int) -> None:
        self._size = size
        groups = Path("/proc/self/cgroup").read_text()
        version_1 = re.search(r"^\d+:memory:/(.*)", groups, re.MULTILINE)
        own = version_1 or re.search(r"^0::/(.*)", groups, re.MULTILINE)
        top = Path("/sys/fs/cgroup/memory" if version_1 else "/sys/fs/cgroup")
        self._folder = top / (own[1] if own else "") / f"ringmq-benchmark-{os.getpid()}"
        self._version = 1 if version_1 else 2

    def __enter__(self) -> "Limit":
        # Version 1 counts sockets only once they have a limit, and apart from the rest.
        limits = ["limit_in_bytes", "kmem.tcp.limit_in_bytes"] if self._version == 1 else ["max"]
        try:
            self._folder.mkdir()
            for name in limits:
                (self._folder / f"memory.{name}").write_text(str(self._size))
        except OSError:
            self.__exit__()
            self._version = 0
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._folder.exists():
            self._folder.rmdir()

    def __str__(self) -> str:
        if self._version:
            return f"a cgroup (version {self._version}) of {self._size >> 20} MiB"
        return "no cgroup: resident memory, plus all of this machine's TCP buffers"

    @property
    def launcher(self) -> list[str]:
        enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(self._folder / "cgroup.procs")]
        return enter if self._version else []

    @property
    def flags(self) -> list[str]:
        return [] if self._version else [f"--memory-limit={self._size}"]

    def usage(self, pid: int) -> tuple[int, int]:
        """Bytes in all, and of sockets' buffers. Cached file pages count only while mapped."""
        if self._version == 1:
            stat = _table(self._folder / "memory.stat")
            kernel, sockets = (
                int((self._folder / f"memory.{name}.usage_in_bytes").read_text())
                for name in ("kmem", "kmem.tcp")
            )
            return stat["rss"] + stat["mapped_file"] + kernel + sockets, sockets
        if self._version == 2:
            stat = _table(self._folder / "memory.stat")
            parts = ("anon", "file_mapped", "slab", "kernel_stack", "pagetables", "sock")
            return sum(stat[name] for name in parts), stat["sock"]
        pages = re.findall(r"TCP:.* mem (\d+)", Path("/proc/net/sockstat").read_text())[0]
        sockets = int(pages) * os.sysconf("SC_PAGE_SIZE")
        return _table(Path(f"/proc/{pid}/status")).get("VmRSS", 0) * 1024 + sockets, sockets


@dataclass
class Peak:
    total: int = 0
    sockets: int = 0
    done: threading.Event = field(default_factory=threading.Event)


@contextmanager
def watch_peak(limit: Limit, pid: int) -> Iterator[Peak]:
    peak = Peak()

    def sample() -> None:
        while not peak.done.wait(_SAMPLE_SECONDS):
            total, sockets = limit.usage(pid)
            peak.total, peak.sockets = max(peak.total, total), max(peak.sockets, sockets)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        peak.done.set()
        thread.join()
