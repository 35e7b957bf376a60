"""Runs the chosen cases in alternating rounds, and saves each round as it ends."""

import os
import re
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from harness import (
    REPOSITORY,
    TARGET,
    StartError,
    build_ringmq,
    enter_loopback_namespace,
    exit_on_sigterm,
    scratch_directory,
)

from . import machine
from .cases import CASES, Case
from .peers import PEERS
from .results import Results, Sample
from .settings import Settings
from .stage import Stage, warmup_seconds
from .steps import Step
from .tools import Tools, build_driver, fetch_java_client

Plan = list[tuple[Case, list[str]]]

# The script starts again inside its network namespace, where nothing can be fetched.
_INSTALLED = "COMPARE_INSTALLED"


def plan(cases: set[str], peers: set[str]) -> Plan:
    chosen = ((case, [peer for peer in case.peers if peer in peers]) for case in CASES.values())
    return [(case, names) for case, names in chosen if case.name in cases and names]


def install(plan: Plan, binaries: Path | None) -> Tools:
    folder = binaries or TARGET / "release"
    tools = Tools(folder / "ringmq", folder / "ringmq-loadgen")
    if os.environ.get(_INSTALLED):
        return tools
    cases = {case.name for case, _ in plan}
    peers = {peer for _, names in plan for peer in names}
    try:
        if binaries is None:
            build_ringmq(tools.ringmq.name)
            build_ringmq(tools.loadgen.name)
        if "limits" in cases or peers & {"kafka", "nats"}:
            build_driver()
        if "java" in cases:
            fetch_java_client()
        for peer in peers:
            PEERS[peer].fetch()
    except (FileNotFoundError, subprocess.CalledProcessError) as failure:
        sys.exit(f"Installing failed; it needs cargo, go, java and mvn: {failure}")
    os.environ[_INSTALLED] = "1"
    return tools


def print_estimate(plan: Plan, settings: Settings) -> None:
    to_warm = {peer for case, peers in plan if case.warm for peer in peers}
    warmups = (
        warmup_seconds(PEERS[peer], settings) + (5 if PEERS[peer].jvm else 0) for peer in to_warm
    )
    seconds = {"warm-up": float(sum(warmups))}
    for case, peers in plan:
        seconds[case.name] = sum(
            step.estimate(settings, peer) * case.rounds(settings, peer)
            for peer in peers
            for step in case.variants.values()
        )
    parts = ", ".join(f"{name} {value:.0f} s" for name, value in seconds.items())
    print(f"About {sum(seconds.values()) / 60:.0f} min: {parts}", flush=True)


def run(plan: Plan, settings: Settings, tools: Tools, results: Results) -> None:
    if not enter_loopback_namespace() and any("rocketmq" in p for _, names in plan for p in names):
        print("No network namespace: RocketMQ's replication port will listen on all addresses.")
    exit_on_sigterm()
    print_estimate(plan, settings)
    began = time.monotonic()
    with (
        scratch_directory("compare") as folder,
        closing(Stage(folder, tools, settings, results)) as stage,
    ):
        results.machine = machine.describe(folder)
        for index, (case, peers) in enumerate(plan):
            print(f"\n[{time.monotonic() - began:4.0f} s] {case.name}: {case.title}", flush=True)
            _run_case(case, peers, stage, results)
            needed = {peer for _, names in plan[index + 1 :] for peer in names}
            for peer in set(peers) - needed:
                stage.discard(peer)
    print(f"\nDone in {(time.monotonic() - began) / 60:.1f} min")


def _run_case(case: Case, peers: list[str], stage: Stage, results: Results) -> None:
    settings = stage.settings
    recorded: dict[str, dict[str, list[Sample]]] = {peer: {} for peer in peers}
    for number in range(settings.rounds):
        # Each peer goes first in turn, so that a drift in the machine favours none.
        shift = number % len(peers)
        for peer in peers[shift:] + peers[:shift]:
            if number >= case.rounds(settings, peer):
                continue
            for variant, step in case.variants.items():
                sample = _measure(step, stage, peer)
                print(f"  {peer:<14}{variant:<26}{_summary(sample)}", flush=True)
                recorded[peer].setdefault(variant, []).append(sample)
                results.cases.setdefault(case.name, {})[peer] = recorded[peer]
                results.peers[peer] = PEERS[peer].describe(settings.heap)
                results.save()
                if case.spoils and sample.error:
                    break  # It has gone as far as it goes.
            if case.spoils:
                stage.discard(peer)


def _measure(step: Step, stage: Stage, peer: str) -> Sample:
    stolen_before, began = machine.stolen_seconds_per_cpu(), time.monotonic()
    try:
        sample = step.measure(stage, peer)
    except (OSError, StartError, subprocess.SubprocessError, KeyError, ValueError) as failure:
        print(f"  {peer}: {failure}", file=sys.stderr)
        sample = Sample(error=str(failure).partition("\n")[0].rstrip(":") or repr(failure))
    stolen = machine.stolen_seconds_per_cpu() - stolen_before
    sample.figures["stolen_percent"] = round(100 * stolen / (time.monotonic() - began), 1)
    # The results are published, so they name no folder of this machine.
    for folder in TARGET, REPOSITORY:
        sample.error = sample.error.replace(f"{folder}/", "")
    sample.error = re.sub(r"(?<![\w.])/(?:[\w.-]+/)+", "", sample.error)[:200]
    sample.taken = datetime.now(UTC).isoformat(timespec="seconds")
    return sample


def _summary(sample: Sample) -> str:
    formats = {
        "acked_per_second": "{:>9,.0f}/s",
        "send_p50_ms": "send p50 {:.2f} ms",
        "send_p99_ms": "p99 {:.2f} ms",
        "e2e_p99_ms": "end-to-end p99 {:.2f} ms",
        "failed": "{:,.0f} failed",
        "broker_cpu_us": "{:.1f} µs of CPU each",
        "peak_mib": "{:,.0f} MiB",
        "replay_megabytes": "read {:,.0f} MB/s",
        "ready_ms": "ready in {:,.0f} ms",
        "idle_mib": "{:,.0f} MiB",
        "idle_cpu_percent": "{:.2f}% of a core",
        "bytes_per_queue": "{:,.0f} bytes a queue",
        "stolen_percent": "{:.0f}% stolen",
    }
    figures = sample.figures
    parts = [text.format(figures[name]) for name, text in formats.items() if figures.get(name)]
    return ", ".join([*parts, f"FAILED: {sample.error}"] if sample.error else parts)
