"""Describes the hardware, without anything that identifies it."""

import os
import platform
import re
import resource
import subprocess
from pathlib import Path


def describe(folder: Path) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    file_system = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    return {
        "Processor": model[1] if model else platform.machine(),
        "Cores, shared with the load": str(len(os.sched_getaffinity(0))),
        "Memory": f"{memory / 2**30:.0f} GiB",
        "Kernel": f"Linux {platform.release().split('-')[0]}",
        "File system": file_system,
        "Open files a process": f"{resource.getrlimit(resource.RLIMIT_NOFILE)[1]:,}",
    }


def stolen_seconds_per_cpu() -> float:
    """How long, so far, a hypervisor has run others while this machine had work."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)
