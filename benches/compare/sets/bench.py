"""What every case needs: brokers to start, loads to put on them, and a place for the figures."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from suite.broker import Broker
from suite.calm import wait_for_calm_disk
from suite.loads import Workload, drive
from suite.results import Results, Sample
from suite.session import summary
from suite.settings import Settings
from suite.tools import Tools
from suite.warmup import warm_up

from .members import Member, ReplicaSet, replica_set
from .options import Options
from .systems import SYSTEMS

_TRIAL_RATE = 500
_MOST_CAUSES = 3


@dataclass
class Bench:
    # It is emptied after each part of the run.
    directory: Path
    tools: Tools
    options: Options
    results: Results
    began: float
    # When the part that is running will be cut off.
    deadline: float

    def record(self, case: str, subject: str, sample: Sample) -> None:
        """Saves one more round."""
        # The results may be published, so they name no folder of this machine.
        sample.error = re.sub(r"(?<![\w.])/(?:[\w.-]+/)+", "", sample.error)[:200]
        sample.taken = datetime.now(UTC).isoformat(timespec="seconds")
        self.results.record(case, subject, 0, len(self.results.samples(case, subject)), sample)
        elapsed = time.monotonic() - self.began
        print(f"[{elapsed:4.0f} s] {case:<10}{subject:<16}{summary(sample)}", flush=True)

    def ringmq_flags(self, retention: str | None = None) -> Sequence[str]:
        size = retention or SYSTEMS["ringmq"].properties["--retention-size"]
        return [f"--retention-size={size}", *self.options.ringmq_flags]

    def replica_set(self, retention: str | None = None) -> AbstractContextManager[ReplicaSet]:
        return replica_set(self.tools.ringmq, self.directory, self.ringmq_flags(retention))

    def rate(self, rate: int | None) -> int | None:
        """`None` is the highest rate."""
        return _TRIAL_RATE if self.options.is_trial else rate

    def load(self, broker: Broker, rate: int | None) -> Sample:
        workload = Workload(self.rate(rate), seconds=self.options.seconds)
        sample, report = drive(broker, workload, self.tools)
        for cause, count in list(report.get("errors", {}).items())[:_MOST_CAUSES]:
            print(f"  {count:,} times: {cause!r}", flush=True)
        return sample

    def load_set(self, members: ReplicaSet, rate: int | None) -> Sample:
        """Its CPU time is the leader's alone."""
        sample = self.load(as_broker(members.leader), rate)
        if members.has_held_election():
            sample.error = sample.error or "the set held an election"
        return sample

    def warm_up(self, broker: Broker) -> None:
        if not self.options.is_trial:
            warm_up(broker, self.tools, Settings(warmup=self.options.warmup))

    def calm_down(self) -> None:
        """Lets the disk finish with earlier loads."""
        if not self.options.is_trial:
            os.sync()
            wait_for_calm_disk(self.directory)


def as_broker(member: Member) -> Broker:
    return Broker(SYSTEMS["ringmq"], member, member.directory, ready_seconds=0)
