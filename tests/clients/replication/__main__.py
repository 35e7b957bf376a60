"""Runs the tests: `python -m replication [OPTIONS] NAME_FILTER FOLDER`.

run.py explains the options, and names the drivers and ringmq in the environment.
"""

import argparse
import io
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path

from cluster.support.hosts import Network
from cluster.support.scenario import Step, run_step
from harness import enter_loopback_namespace, exit_on_sigterm

from .faults import Faults
from .restarts import Restarts
from .resuming import Resuming
from .several_sets import SeveralSets
from .support.trial import Site, Trial


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--several-sets", action="store_true")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--upgrade-from", type=Path)
    parser.add_argument("name_filter")
    parser.add_argument("folder", type=Path)
    return parser.parse_args()


def run(site: Site, arguments: argparse.Namespace) -> bool:
    def chosen(short: list[Step], long: list[Step]) -> list[Step]:
        steps = short + long if arguments.long else short
        return [step for step in steps if re.search(arguments.name_filter, step.__name__, re.I)]

    with Trial(site, "faults") as trial:
        faults = Faults(trial, arguments.rounds)
        steps = chosen(
            [
                faults.rounds_of_killing_or_cutting_off_the_leader_lose_no_ack,
                faults.one_way_cuts_leave_a_majority_that_serves,
                faults.members_change_while_leaders_fail,
                faults.a_wiped_member_catches_up_and_then_the_leader_dies,
                faults.all_members_die_at_once,
            ],
            [faults.a_leader_wakes_after_100_seconds],
        )
        if steps:
            steps.insert(0, faults.a_set_with_a_secret_serves_every_client)
            steps.append(faults.consumers_get_every_ack_and_no_transaction_or_repeat_is_doubled)
        # After a failure the set is not as the next step expects it.
        has_passed = all(map(run_step, steps))

    restarts = Restarts(site, arguments.upgrade_from)
    short: list[Step] = [restarts.a_rolling_restart_under_clients_that_poll_often]
    if arguments.upgrade_from:
        short.append(restarts.a_rolling_upgrade_under_clients_at_their_defaults)
    long: list[Step] = [
        restarts.a_rolling_restart_under_clients_at_their_defaults,
        restarts.a_rolling_restart_behind_a_shared_address,
        Resuming(site).the_table_of_times_to_resume,
    ]
    # Each of these has its own set.
    return all([has_passed, *map(run_step, chosen(short, long))])


def main() -> int:
    exit_on_sigterm()
    if not enter_loopback_namespace():
        sys.exit("the tests need network namespaces, and `unshare --net` is not permitted here")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    arguments = parse_arguments()
    with ExitStack() as cleanup:
        site = Site(Network(cleanup), arguments.folder, Path(os.environ["RINGMQ"]))
        if arguments.several_sets:
            # After a failure the cluster is not as the next step expects it.
            return 0 if all(map(run_step, SeveralSets(site, cleanup).steps())) else 1
        return 0 if run(site, arguments) else 1


sys.exit(main())
