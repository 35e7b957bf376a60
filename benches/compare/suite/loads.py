"""Puts one workload on one broker, with whichever client speaks its protocol."""

import itertools
from dataclasses import dataclass

from harness import java_command

from .broker import Broker
from .clients import flags, run_client
from .results import Sample
from .tools import CROSS_CHECK, DRIVER, Tools, fetch_java_client

# For creating topics and for draining: a peer that needs longer has gone as far as it goes.
SLACK_SECONDS = 30

_runs = itertools.count()


@dataclass(frozen=True)
class Workload:
    rate: int | None = None
    size: int = 1024
    topics: int = 1
    queues: int = 16
    batch: int = 1
    consume: bool = True
    mode: str = "normal"
    java: bool = False
    grpc: bool = False
    # More flags for ringmq-loadgen.
    tuning: tuple[str, ...] = ()
    lead_in: int = 1
    seconds: int = 0

    @property
    def shape(self) -> tuple[object, ...]:
        return self.size, self.batch, self.mode, self.topics * self.queues


# Both brokers get a window that keeps them busy, and a rate counts only if consumers keep up.
GRPC = Workload(grpc=True, tuning=("--in-flight=512", "--max-lag=4096"))


def loadgen(broker: Broker, tools: Tools, prefix: str) -> list[object]:
    options = flags(server=broker.server.namesrv_address, topic_prefix=prefix)
    return [tools.loadgen, "--quiet", *options]


def drive(broker: Broker, workload: Workload, tools: Tools) -> Sample:
    broker.reset_peak_memory()
    cpu_before = broker.cpu_seconds()
    limit = workload.lead_in + workload.seconds + SLACK_SECONDS
    sample, report = run_client(_command(broker, workload, tools), limit)
    if not broker.server.broker.running:
        sample.error = "the broker exited"
        return sample
    if not report:
        return sample
    # Failed sends are counted apart. A failed poll or acknowledgement would spare the broker work.
    others = [cause for cause in report["errors"] if cause[:4] != "send"] if workload.grpc else []
    sample.error = sample.error or "; ".join(others)
    # The broker's CPU time spans the lead-in too, and ringmq-loadgen counts those sends apart.
    acked = report["acked"] + report.get("warmup", {}).get("acked", 0)
    if acked:
        sample.figures["broker_cpu_us"] = (broker.cpu_seconds() - cpu_before) * 1e6 / acked
    sample.figures["peak_mib"] = broker.memory_mib("VmHWM")
    sample.figures["megabytes_per_second"] = report["acked_per_second"] * workload.size / 1e6
    sample.figures["seconds"] = workload.seconds
    if workload.rate:
        sample.figures["offered_per_second"] = workload.rate
    # A last, short window would have too few messages for a p99.
    if windows := [each for each in report.get("windows", []) if each["length_seconds"] > 5]:
        sample.series["send_p99_ms"] = [each["send_p99_us"] / 1000 for each in windows]
        sample.series["e2e_p99_ms"] = [each["end_to_end_p99_us"] / 1000 for each in windows]
    return sample


def _command(broker: Broker, workload: Workload, tools: Tools) -> list[object]:
    prefix = f"run{next(_runs)}"
    if workload.java:
        return _java_command(broker, workload, prefix)
    options = flags(
        rate=workload.rate or "max",
        size=workload.size,
        topics=workload.topics,
        queues=workload.queues,
        batch=workload.batch,
        warmup=f"{workload.lead_in}s",
        duration=f"{workload.seconds}s",
        **({} if workload.consume else {"consumers": 0}),
    )
    if broker.peer.kind in ("kafka", "nats"):
        target = flags(server=broker.server.broker_address, topic_prefix=prefix)
        # Deleting thousands of partitions would go on into the next round.
        keep = [] if workload.consume else ["--keep"]
        return [DRIVER, broker.peer.kind, *target, *options, *keep]
    if not workload.consume:
        # Rounds share these topics, or each would add its 100,000 queues to the last one's.
        prefix = f"unread{workload.topics}x{workload.queues}"
    if workload.grpc:
        options += flags(protocol="grpc", grpc_endpoint=broker.server.grpc_address)
    return [*loadgen(broker, tools, prefix), *options, *flags(mode=workload.mode), *workload.tuning]


def _java_command(broker: Broker, workload: Workload, topic: str) -> list[object]:
    server = broker.server
    pins = ["-Xms1g", "-Xmx1g", f"-Drocketmq.namesrv.addr={server.namesrv_address}"]
    options = flags(
        server=server.namesrv_address,
        broker=server.broker_address,
        topic=topic,
        rate=workload.rate,
        size=workload.size,
        queues=workload.queues,
        warmup=workload.lead_in,
        duration=workload.seconds,
    )
    java = java_command(broker.directory / "client", fetch_java_client(), pins)
    return [*java, CROSS_CHECK, *options]
