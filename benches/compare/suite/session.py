"""Runs the chosen cases in alternating rounds, and saves each step as it ends."""

import os
import re
import subprocess
import sys
import time
import traceback
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from harness import (
    TARGET,
    build_ringmq,
    enter_loopback_namespace,
    exit_on_sigterm,
    scratch_directory,
)

from . import machine
from .peers import PEERS
from .plan import Task, print_estimate, ranks_that_fit
from .results import Results, Sample
from .settings import Settings
from .stage import Stage
from .steps import JavaSenders
from .tools import Tools, build_driver, fetch_java_client, fetch_matplotlib

# The script starts again inside its network namespace, where nothing can be fetched.
_INSTALLED = "COMPARE_INSTALLED"
_MOST_BLANKS = 2


def install(tasks: list[Task], binaries: Path | None) -> Tools:
    folder = (binaries or TARGET / "release").resolve()
    tools = Tools(folder / "ringmq", folder / "ringmq-loadgen")
    if os.environ.get(_INSTALLED):
        return tools
    needs_ours = any(PEERS[task.peer].kind in ("ringmq", "rocketmq") for task in tasks)
    try:
        if needs_ours and binaries is None:
            build_ringmq(tools.ringmq.name)
            build_ringmq(tools.loadgen.name)
        build_driver()
        fetch_matplotlib()
        if any(isinstance(task.case.step, JavaSenders) for task in tasks):
            fetch_java_client()
        for peer in {task.peer for task in tasks}:
            PEERS[peer].fetch()
    except (FileNotFoundError, subprocess.CalledProcessError) as failure:
        sys.exit(f"Installing failed; it needs cargo, go, java, mvn and Python's venv: {failure}")
    if needs_ours and not (tools.ringmq.exists() and tools.loadgen.exists()):
        sys.exit(f"{folder} must hold ringmq and ringmq-loadgen")
    os.environ[_INSTALLED] = "1"
    return tools


def run(tasks: list[Task], settings: Settings, tools: Tools, results: Results) -> None:
    if not enter_loopback_namespace() and any("rocketmq" in task.peer for task in tasks):
        print("No network namespace: RocketMQ's replication port will listen on all addresses.")
    exit_on_sigterm()
    print_estimate(tasks, settings)
    with (
        scratch_directory("compare") as folder,
        closing(Stage(folder, tools, settings, results)) as stage,
    ):
        results.machine = machine.describe(folder)
        for peer in {task.peer for task in tasks}:
            results.peers[peer] = PEERS[peer].describe(settings, tools)
        _Session(stage).run(tasks)


class _Session:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._began = time.monotonic()
        # Steps in a row that gave no figures, by case and peer.
        self._blanks: Counter[tuple[str, str]] = Counter()

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def run(self, tasks: list[Task]) -> None:
        stage, settings = self._stage, self._stage.settings
        left_out, failed, this_round, rank = 0, 0, None, 0
        for index, task in enumerate(tasks):
            # Decided for a whole round, so that every peer has the same rounds.
            if this_round != (task.case.name, task.round):
                this_round = task.case.name, task.round
                seconds = settings.minutes * 60 - self._elapsed
                rank = ranks_that_fit(tasks[index:], settings, stage.warm_peers, seconds)
            if task.rank > rank:
                left_out += 1
            else:
                failed += bool(self._take(task).error)
            later = tasks[index + 1 :]
            if all(each.peer != task.peer for each in later):
                stage.discard(task.peer)
            if not any(isinstance(each.case.step, JavaSenders) for each in later):
                stage.discard_java_client()
        print(
            f"\nDone in {self._elapsed / 60:.1f} min. Of {len(tasks)} steps, {failed} failed, "
            f"and {left_out} were left out for lack of time."
        )

    def _take(self, task: Task) -> Sample:
        stage, results, case = self._stage, self._stage.results, task.case.name
        began, pair = self._elapsed, (case, task.peer)
        if self._blanks[pair] >= _MOST_BLANKS:
            sample = Sample(error=f"not tried, after {_MOST_BLANKS} failures in a row")
        else:
            sample = _measure(task, stage)
            self._blanks[pair] = self._blanks[pair] + 1 if sample.is_blank else 0
        if sample.error:
            stage.save_log(task.peer, results.path.with_name(f"{case}-{task.peer}.log"))
        # It may hang. A JVM is kept, since warming up another costs more than a few failures.
        if sample.is_blank and not PEERS[task.peer].jvm:
            stage.discard(task.peer)
        sample.version = results.peers[task.peer]["version"]
        sample.wall_seconds = round(self._elapsed - began, 2)
        step = f"{case:<12}{task.peer:<17}{task.connections or '':>4}"
        print(f"[{self._elapsed:4.0f} s] {step}  {summary(sample)}", flush=True)
        if task.round == 0 and not stage.settings.resumes:
            results.forget(case, task.peer, task.connections)
        results.record(case, task.peer, task.connections, task.round, sample)
        return sample


def _measure(task: Task, stage: Stage) -> Sample:
    try:
        sample = task.case.step.measure(stage, task.peer, task.connections)
    # Whatever goes wrong in one step must not cost the rest of a long run.
    except Exception as failure:
        traceback.print_exc()
        sample = Sample(error=str(failure).partition("\n")[0].rstrip(":") or repr(failure))
    # The results are published, so they name no folder of this machine.
    sample.error = re.sub(r"(?<![\w.])/(?:[\w.-]+/)+", "", sample.error)[:200]
    sample.taken = datetime.now(UTC).isoformat(timespec="seconds")
    return sample


def summary(sample: Sample) -> str:
    formats = {
        "acked_per_second": "{:>7,.0f}/s",
        "send_p50_ms": "p50 {:.2f} ms",
        "send_p99_ms": "p99 {:.2f}",
        "send_max_ms": "max {:.1f}",
        "e2e_p99_ms": "end-to-end p99 {:.2f}",
        "failed": "{:,.0f} failed",
        "lost": "{:,.0f} not delivered",
        "broker_cpu_us": "{:.1f} µs of CPU",
        "peak_mib": "{:,.0f} MiB",
        "replay_megabytes": "replay {:,.0f} MB/s",
        "megabytes_per_second": "{:,.0f} MB/s",
        "pause_p99_seconds": "pause p99 {:.2f} s",
        "idle_mib": "{:,.1f} MiB",
        "stolen_percent": "{:.1f}% stolen",
    }
    figures = sample.figures
    parts = [text.format(figures[name]) for name, text in formats.items() if figures.get(name)]
    parts += [f"FAILED: {sample.error}"] if sample.error else []
    return f"skipped: {sample.skipped}" if sample.skipped else ", ".join(parts)
