"""The bare disk, which all the copies share."""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from suite.clients import flags, run_client
from suite.loads import SLACK_SECONDS
from suite.results import Sample
from suite.tools import DRIVER

from .bench import Bench

_WRITE_BYTES = 4 * 2**20
_WRITES = 128
_TRIAL_WRITES = 2


def measure(bench: Bench) -> None:
    bench.calm_down()
    append = flags(dir=bench.directory, size=4096, rate=1000, warmup="100ms", duration="1s")
    bench.record("disk", "append", run_client([DRIVER, "append", *append], SLACK_SECONDS)[0])
    writes = _TRIAL_WRITES if bench.options.is_trial else _WRITES
    # A mapping is aligned, as direct I/O needs.
    with mmap.mmap(-1, _WRITE_BYTES) as buffer:
        buffer.write(os.urandom(_WRITE_BYTES))
        for _ in range(bench.options.rounds):
            with _new_file(bench.directory / "a") as file, _new_file(bench.directory / "b") as copy:
                bench.record("disk", "new", _write(buffer, writes, file))
                bench.record("disk", "used", _write(buffer, writes, file))
                bench.record("disk", "copy", _write(buffer, writes, copy, source=file))


@contextmanager
def _new_file(path: Path) -> Iterator[int]:
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT, 0o600)
    try:
        yield file
    finally:
        os.close(file)
        path.unlink()


def _write(buffer: mmap.mmap, writes: int, file: int, source: int | None = None) -> Sample:
    began = time.monotonic()
    for position in range(0, writes * _WRITE_BYTES, _WRITE_BYTES):
        if source is not None:
            os.preadv(source, [buffer], position)
        os.pwrite(file, buffer, position)
        os.fdatasync(file)
    return Sample(
        {"megabytes_per_second": writes * _WRITE_BYTES / 1e6 / (time.monotonic() - began)}
    )
