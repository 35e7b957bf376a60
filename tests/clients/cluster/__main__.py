"""Runs a scenario: `python -m cluster SCENARIO NAME_FILTER FOLDER`.

run.py names the drivers and ringmq in the environment.
"""

import re
import sys
from contextlib import ExitStack
from pathlib import Path

from harness import enter_loopback_namespace, exit_on_sigterm

from .migration import Migration
from .operations import Operations
from .support.scenario import run_step

_SCENARIOS = {"cluster": Operations, "migration": Migration}


def main() -> int:
    exit_on_sigterm()
    if not enter_loopback_namespace():
        sys.exit("the scenarios need network namespaces, and `unshare --net` is not permitted here")
    name, name_filter, folder = sys.argv[1:]
    with ExitStack() as cleanup:
        scenario = _SCENARIOS[name](Path(folder), cleanup)
        steps = scenario.plan(lambda step: bool(re.search(name_filter, step.__name__, re.I)))
        # After a failure the cluster is not as the next step expects it.
        return 0 if all(map(run_step, steps)) else 1


sys.exit(main())
