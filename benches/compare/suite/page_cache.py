"""Takes a running broker's files out of the page cache, and checks that they left."""

import ctypes
import mmap
import os
from contextlib import suppress
from pathlib import Path

_PROCESS_MADVISE = 440
_MADV_PAGEOUT = 21

_libc = ctypes.CDLL(None, use_errno=True)


def evict(pid: int, folder: Path) -> int:
    """Returns the bytes still cached. Mapped pages go only if the caller has CAP_SYS_NICE."""
    os.sync()
    _page_out_mappings(pid, folder)
    cached = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            cached += _cached_bytes(file.fileno())
    return cached


def _page_out_mappings(pid: int, folder: Path) -> None:
    # Neither fadvise nor drop_caches touches a mapped page, and a restart would chill the JVM.
    process = os.pidfd_open(pid)
    try:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if str(folder.resolve()) in line:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                span = (ctypes.c_size_t * 2)(start, end - start)
                _libc.syscall(_PROCESS_MADVISE, process, span, ctypes.c_size_t(1), _MADV_PAGEOUT, 0)
    finally:
        os.close(process)


def _cached_bytes(descriptor: int) -> int:
    size = os.fstat(descriptor).st_size
    if size == 0:
        return 0
    pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    with mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY) as mapping:
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        if _libc.mincore(ctypes.c_void_p(address), ctypes.c_size_t(size), pages) != 0:
            raise OSError(ctypes.get_errno(), "mincore failed")
    return (len(pages) - pages.raw.count(0)) * mmap.PAGESIZE
