"""The cases without faults: rate and latency beside the peers, and a set beside a lone broker."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from suite.broker import Broker
from suite.results import Sample

from .bench import Bench, as_broker
from .members import Member, ReplicaSet
from .options import CPU_RATES, LATENCY_RATE, LONE_RATE
from .systems import SYSTEMS, start_peer


def _rounds(bench: Bench, cases: Collection[str]) -> Iterator[tuple[str, int | None]]:
    """The light load comes first, since the heavy one leaves the disk stalling."""
    bench.calm_down()
    for case, rate in ("latency", LATENCY_RATE), ("rate", None):
        for _ in range(bench.options.rounds if case in cases else 0):
            # Pages left dirty would be written back during the round.
            os.sync()
            yield case, rate


def of_peer(bench: Bench, name: str, cases: Collection[str]) -> None:
    with start_peer(SYSTEMS[name], bench.directory, bench.options.heap) as server:
        broker = Broker(SYSTEMS[name], server, bench.directory, ready_seconds=0)
        bench.warm_up(broker)
        for case, rate in _rounds(bench, cases):
            broker.settle()
            sample = bench.load(broker, rate)
            if not all(process.running for process in server.processes):
                sample.error = "one of its processes exited"
            bench.record(case, name, sample)


def of_ringmq(bench: Bench, cases: Collection[str]) -> None:
    with bench.replica_set() as members:
        bench.warm_up(as_broker(members.leader))
        for case, rate in _rounds(bench, cases):
            members.await_whole()
            bench.record(case, "ringmq", _with_log_bytes(bench, members, rate))


def _with_log_bytes(bench: Bench, members: ReplicaSet, rate: int | None) -> Sample:
    """Also finds what a message takes in the log, which tells how much the disk is given."""
    before = members.leader.log_position()
    sample = bench.load_set(members, rate)
    if acked := sample.figures.get("acked", 0) + sample.figures.get("warmup_acked", 0):
        sample.figures["log_bytes_a_message"] = (members.leader.log_position() - before) / acked
    return sample


def leader_cpu(bench: Bench) -> None:
    with bench.replica_set() as members, _lone(bench, "lone", bench.tools.ringmq) as lone:
        bench.calm_down()
        for rate in CPU_RATES:
            for _ in range(bench.options.rounds):
                bench.record("cpu", f"lone-{rate}", bench.load(as_broker(lone), rate))
                members.await_whole()
                bench.record("cpu", f"leader-{rate}", bench.load_set(members, rate))


def lone_beside_earlier(bench: Bench, earlier: Path) -> None:
    with _lone(bench, "now", bench.tools.ringmq) as new, _lone(bench, "earlier", earlier) as old:
        brokers = [("now", as_broker(new)), ("earlier", as_broker(old))]
        for _, broker in brokers:
            bench.warm_up(broker)
        bench.calm_down()
        for load, rate in ("paced", LONE_RATE), ("max", None):
            for _ in range(bench.options.rounds):
                for name, broker in brokers:
                    bench.record("lone", f"{name}-{load}", bench.load(broker, rate))
                    broker.settle()
                brokers.reverse()


def _lone(bench: Bench, name: str, binary: Path) -> Member:
    return Member(binary, bench.directory / name, bench.ringmq_flags())
