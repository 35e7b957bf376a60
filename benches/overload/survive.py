#!/usr/bin/env python3
"""Overloads ringmq under a 512 MiB memory limit, with a fresh broker for each case.

It takes about 100 s, on loopback. As root it makes a cgroup and a file system of its own, and
removes both. Exits with 1 if the broker dies, passes the limit or breaks a promise.
"""

import argparse
import os
import resource
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from stress import requests
from stress.cases import CASES, Case
from stress.confinement import own_disk
from stress.run import Run

# isort: split
from harness import Ringmq, build_ringmq, exit_on_sigterm, remoting, scratch_directory
from harness.cgroup import Limit, watch_peak

LIMIT = 512 << 20


def try_case(name: str, case: Case, binaries: Path) -> bool:
    with ExitStack() as cleanup:
        folder, limit = (cleanup.enter_context(scratch_directory(name)), Limit(LIMIT))
        cleanup.enter_context(limit)
        disk = cleanup.enter_context(own_disk(folder)) if case.needs_own_disk else folder
        # The log stays off a disk that will be frozen.
        (disk / "store").mkdir()
        (folder / "data").symlink_to(disk / "store")
        files = ["prlimit", f"--nofile={case.open_files}"] if case.open_files else []
        flags = [*limit.flags, "--retention-size=1GiB"]
        server = Ringmq(binaries / "ringmq", folder, flags, [*limit.launcher, *files])
        run = Run(cleanup.enter_context(server), binaries / "ringmq-loadgen", folder, disk, cleanup)
        with watch_peak(limit, server.broker.pid) as peak:
            try:
                with ExitStack() as run.cleanup:
                    case.run(run)
                run.expect(recovers(run), "a send is acked afterwards")
            except (OSError, RuntimeError) as error:
                run.expect(False, repr(error))
        is_sized = f"sized to {LIMIT >> 20}.0 MiB" in server.broker.log.read_text()
        run.expect(
            server.broker.running and is_sized and peak.total < LIMIT,
            f"peak {peak.total >> 20} MiB, of which sockets up to {peak.sockets >> 20}, in {limit}",
        )
        print(name, *run.notes, *(f"FAILED: {note}" for note in run.failures), sep="\n  ")
        if run.failures:
            print(server.broker.log.read_text()[-1500:])
        return not run.failures


def recovers(run: Run) -> bool:
    """The broker needs a moment to see that the crowd has left."""
    for _ in range(50):
        with (
            suppress(ConnectionError),
            remoting.dial(run.server.broker_address, timeout=10) as connection,
        ):
            if remoting.call(connection, requests.send("afterwards", b"still here")).code == 0:
                return True
        time.sleep(0.1)
    return False


def main() -> int:
    exit_on_sigterm()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="extend", nargs="+", choices=CASES)
    parser.add_argument("--binaries", type=Path, help="a folder with both (default: build them)")
    arguments = parser.parse_args()
    if arguments.binaries is None:
        build_ringmq("ringmq-loadgen")
        arguments.binaries = build_ringmq().parent
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    outcomes = []
    for name in arguments.case or CASES:
        if CASES[name].needs_own_disk and os.geteuid() != 0:
            print(f"{name}\n  SKIPPED: mounting a file system needs root")
        else:
            outcomes.append(try_case(name, CASES[name], arguments.binaries.resolve()))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
