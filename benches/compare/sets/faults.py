"""The cases with faults: a follower stops, is slow or must catch up, or the leader dies."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from suite import page_cache
from suite.clients import Client, flags, run_client
from suite.loads import BODY_BYTES, SLACK_SECONDS, loadgen
from suite.results import Sample
from suite.settings import HEADLINE_CONNECTIONS

from .bench import Bench, as_broker
from .members import Member, ReplicaSet
from .options import COPIES, LATENCY_RATE

_PAUSED_SECONDS, _RUNNING_SECONDS = 0.08, 0.02
_LONGEST_CATCH_UP_SECONDS = 600
_LEAD_IN_SECONDS = 1
# For the load generator to write what it has, before the part is cut off.
_LAST_SECONDS = 5


@contextmanager
def _slow(member: Member) -> Iterator[None]:
    is_over = threading.Event()

    def keep_pausing() -> None:
        while not is_over.wait(_RUNNING_SECONDS):
            with member.paused():
                time.sleep(_PAUSED_SECONDS)

    thread = threading.Thread(target=keep_pausing)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextmanager
def _killed(member: Member) -> Iterator[None]:
    member.kill()
    yield
    member.start()


def follower(bench: Bench) -> None:
    faults: dict[str, Callable[[Member], AbstractContextManager[object]]] = {
        "healthy": nullcontext,
        "stopped": Member.paused,
        "slow": _slow,
        "killed": _killed,
    }
    with bench.replica_set() as members:
        bench.calm_down()
        for _ in range(bench.options.rounds):
            for name, fault in faults.items():
                members.await_whole()
                with fault(members.follower):
                    bench.record("follower", name, bench.load_set(members, LATENCY_RATE))


def catch_up(bench: Bench) -> None:
    size = bench.options.catch_up_bytes
    # Nothing may be deleted, or there would be less to copy.
    with bench.replica_set(retention=f"{2 * size + 4 * 2**30}") as members:
        start = members.leader.log_position()
        bench.calm_down()
        for _ in range(bench.options.rounds):
            bench.record("catch-up", "healthy", bench.load_set(members, LATENCY_RATE))
        members.await_whole()
        away, left_at = members.follower, members.leader.log_position()
        away.kill()
        _fill(bench, members.leader, left_at, size)
        bench.record("catch-up", "away", _bring_back(bench, members, away, left_at))
        wiped = members.follower
        wiped.wipe()
        bench.record("catch-up", "wiped", _bring_back(bench, members, wiped, start))


def _fill(bench: Bench, leader: Member, start: int, size: int) -> None:
    """Makes the log grow by `size`. The first pass finds how much more than the bodies that is."""
    bodies, grown = 0, 0
    while grown < size:
        wanted = (size - grown) * bodies // grown + 2**20 if grown else size // 2
        options = flags(backlog=wanted, batch=32, in_flight=64, producers=1, timeout="60s")
        command = [*loadgen(as_broker(leader), bench.tools, "fill"), "--fill-only", *options]
        if error := run_client(command, _LONGEST_CATCH_UP_SECONDS)[0].error:
            raise RuntimeError(f"filling the log: {error}")
        bodies, grown = bodies + wanted, leader.log_position() - start


def _bring_back(bench: Bench, members: ReplicaSet, absent: Member, position: int) -> Sample:
    """Times a member from its start until it votes and is in step, with sends going on."""
    leader = members.leader
    missing, term = leader.log_position() - position, leader.status()["term"]
    for member in members.members:
        if member is not absent:
            page_cache.evict(member.broker.pid, member.data)
    bench.calm_down()
    options = [*_paced(bench), *flags(duration=_LONGEST_CATCH_UP_SECONDS + SLACK_SECONDS)]
    with Client([*loadgen(as_broker(leader), bench.tools, "load"), *options]) as load:
        time.sleep(_LEAD_IN_SECONDS)
        began = time.monotonic()
        absent.start()
        members.await_whole(_LONGEST_CATCH_UP_SECONDS)
        seconds = time.monotonic() - began
        sample = load.interrupt(SLACK_SECONDS)[0]
    if members.term != term:
        sample.error = sample.error or "the set held an election"
    sample.figures["copied_gib"], sample.figures["seconds"] = missing / 2**30, seconds
    sample.figures["megabytes_per_second"] = missing / 1e6 / seconds
    return sample


def _paced(bench: Bench) -> list[str]:
    load = flags(rate=bench.rate(LATENCY_RATE), producers=HEADLINE_CONNECTIONS, consumers=1)
    return [*load, *flags(size=BODY_BYTES, warmup=_LEAD_IN_SECONDS)]


def kills(bench: Bench) -> None:
    """The load generator does all of it, with the copy of the broker that it contains."""
    own_set = flags(replicas=COPIES, kill_leader=bench.options.kills, scratch_dir=bench.directory)
    own_set += [f"--broker-arg={flag}" for flag in bench.options.ringmq_flags]
    with Client([bench.tools.loadgen, "--quiet", *own_set, *_paced(bench)]) as load:
        with suppress(subprocess.TimeoutExpired):
            load.process.wait(bench.deadline - time.monotonic() - _LAST_SECONDS)
        sample, report = load.interrupt(_LAST_SECONDS)
    if report.get("interrupted"):
        sample.error = "cut short for lack of time, so nothing was read back"
    failover = report.get("failover", {})
    sample.series["pauses_seconds"] = [pause / 1e6 for pause in failover.get("pauses_us", ())]
    if sample.series["pauses_seconds"]:
        for name in "p50", "p99", "max":
            sample.figures[f"pause_{name}_seconds"] = failover[f"pause_{name}_us"] / 1e6
        sample.figures |= {name: failover[name] for name in ("read_back", "expired")}
    bench.record("kills", "ringmq", sample)
