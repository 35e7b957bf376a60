"""Loads a broker until it runs as it does for most of its life."""

import time
from dataclasses import replace

from .broker import Broker
from .loads import Workload, drive
from .peers import RETENTION_BYTES, Peer
from .settings import Settings
from .tools import Tools

_NATIVE_WARMUP_SHARE = 0.1
_COMPILER_GLANCE_SECONDS = 4
_QUIET_COMPILER_SHARE = 0.15


def warmup_seconds(peer: Peer, settings: Settings) -> float:
    if not peer.jvm:
        return settings.warmup * _NATIVE_WARMUP_SHARE
    # The proxy's JIT compiler has gRPC's code to compile, beside the broker's.
    return settings.warmup * (1 if peer.proxy is None else 1.5)


def warm_up(broker: Broker, tools: Tools, settings: Settings) -> None:
    seconds = warmup_seconds(broker.peer, settings)
    print(f"  warming up {broker.peer.name} for {seconds:.0f} s", flush=True)
    is_proxy = broker.peer.proxy is not None
    flat_out = Workload(connections=8, grpc=is_proxy, lead_in=0, seconds=seconds / 2)
    # A paced load runs other code, and leaves the JIT compiler some CPU.
    paced = replace(flat_out, rate=2_000 if is_proxy else 10_000, connections=64)
    for workload in flat_out, paced:
        _load(broker, tools, workload)
    # On a slow machine the JIT compiler is still busy, and would take CPU from the rounds.
    deadline = time.monotonic() + seconds
    while broker.peer.jvm and time.monotonic() < deadline:
        before = broker.compiler_seconds()
        _load(broker, tools, replace(paced, seconds=_COMPILER_GLANCE_SECONDS))
        if broker.compiler_seconds() - before < _QUIET_COMPILER_SHARE * _COMPILER_GLANCE_SECONDS:
            break
    # ringmq is measured as it runs for most of its life: with retention at work.
    deadline = time.monotonic() + settings.warmup
    while broker.peer.kind == "ringmq" and time.monotonic() < deadline:
        if broker.written_bytes > RETENTION_BYTES or not _load(broker, tools, flat_out):
            break


def _load(broker: Broker, tools: Tools, workload: Workload) -> bool:
    if error := drive(broker, workload, tools)[0].error:
        print(f"  warming up {broker.peer.name}: {error}", flush=True)
    return not error
