"""Waits for the disk to be done with earlier rounds.

A sync returns before a disk, or a virtual machine's host, has dealt with what was written and
deleted. Until then single synced writes take 50 to 300 ms, which only a durable broker would feel.
"""

import mmap
import os
import time
from pathlib import Path

_BLOCK_BYTES = 4096
_STALL_SECONDS = 0.02
# Stalls come in trains, about two seconds apart.
_CALM_SECONDS = 2.5
_PAUSE_SECONDS = 0.002
_PATIENCE_SECONDS = 6


def wait_for_calm_disk(folder: Path) -> None:
    probe = os.open(folder / "probe", os.O_WRONLY | os.O_CREAT | os.O_DIRECT | os.O_DSYNC)
    began = calm_since = time.monotonic()
    try:
        # A mapping is aligned, as a direct write needs.
        with mmap.mmap(-1, _BLOCK_BYTES) as block:
            while (now := time.monotonic()) < min(
                calm_since + _CALM_SECONDS, began + _PATIENCE_SECONDS
            ):
                os.pwrite(probe, block, 0)
                if time.monotonic() - now > _STALL_SECONDS:
                    calm_since = time.monotonic()
                time.sleep(_PAUSE_SECONDS)
    finally:
        os.close(probe)
