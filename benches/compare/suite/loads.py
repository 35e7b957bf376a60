"""Puts one workload on one broker, with whichever client speaks its protocol."""

import itertools
import statistics
from dataclasses import dataclass

from .broker import Broker
from .clients import Report, flags, run_client
from .results import Sample
from .settings import HEADLINE_CONNECTIONS
from .tools import DRIVER, Tools
from .usage import Usage

BODY_BYTES = 1024
LEAD_IN_SECONDS = 0.5
# For connecting, creating topics and draining: a peer that needs longer has gone as far as it goes.
SLACK_SECONDS = 30
# Both brokers get a window that keeps them busy, and a rate counts only if consumers keep up.
_GRPC_WINDOW = flags(in_flight=512, max_lag=4096)

_runs = itertools.count()


@dataclass(frozen=True)
class Workload:
    # With neither a rate nor synchronous senders, it is the highest rate.
    rate: int | None = None
    senders: int | None = None
    connections: int = HEADLINE_CONNECTIONS
    grpc: bool = False
    # Whether the Go driver takes the place of ringmq-loadgen.
    cross_check: bool = False
    lead_in: float = LEAD_IN_SECONDS
    seconds: float = 0


def lead_in_for(connections: int) -> float:
    """Hundreds of new clients take a broker longer to greet."""
    return LEAD_IN_SECONDS * (2 if connections > HEADLINE_CONNECTIONS else 1)


def loadgen(broker: Broker, tools: Tools, prefix: str) -> list[object]:
    options = flags(server=broker.server.namesrv_address, topic_prefix=prefix)
    return [tools.loadgen, "--quiet", *options]


def drive(broker: Broker, workload: Workload, tools: Tools) -> tuple[Sample, Report]:
    seconds = workload.lead_in + workload.seconds
    with Usage(broker) as usage:
        sample, report = run_client(_command(broker, workload, tools), seconds + SLACK_SECONDS)
    if arrivals := _acks_in_each_second(report, workload.seconds):
        sample.figures["acked_per_second"] = statistics.fmean(arrivals)
    usage.add_to(sample, workload.seconds)
    # Failed sends are counted apart. A failed pull or acknowledgement would spare the broker work.
    others = [cause for cause in report.get("errors", ()) if not cause.startswith("send")]
    sample.error = sample.error or "; ".join(others)
    broker.written_bytes += report.get("acked_per_second", 0) * seconds * BODY_BYTES
    sample.figures["seconds"] = workload.seconds
    if workload.rate and report:
        sample.figures["offered_per_second"] = workload.rate
    return sample, report


def _acks_in_each_second(report: Report, seconds: float) -> list[float]:
    """Counts as the Go driver does. ringmq-loadgen's own rate includes the wait for the last ack,
    which in a short step would count against the slower broker."""
    each = report.get("seconds", ())
    return [it["acked_per_second"] for it in each if 0 <= it["start_seconds"] <= seconds - 1]


def _command(broker: Broker, workload: Workload, tools: Tools) -> list[object]:
    options = flags(
        **({"senders": workload.senders} if workload.senders else {"rate": workload.rate or "max"}),
        producers=workload.connections,
        consumers=1,
        size=BODY_BYTES,
        warmup=f"{workload.lead_in * 1000:.0f}ms",
        duration=f"{workload.seconds * 1000:.0f}ms",
    )
    protocol = "remoting" if broker.peer.kind in ("ringmq", "rocketmq") else broker.peer.kind
    if workload.cross_check or protocol != "remoting":
        target = flags(server=broker.server.broker_address, topic_prefix=f"run{next(_runs)}")
        target += flags(replicas=broker.peer.copies)
        return [DRIVER, protocol, *target, *options]
    if workload.grpc:
        options += [
            *flags(protocol="grpc", grpc_endpoint=broker.server.grpc_address),
            *_GRPC_WINDOW,
        ]
    return [*loadgen(broker, tools, "grpc" if workload.grpc else "load"), *options]
