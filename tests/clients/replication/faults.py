"""Faults, one after another, on one set whose clients never stop.

They share the set because some consumers need over half a minute to finish after a fault. Each step
audits every ack so far against the store, and the last step audits the consumers.
"""

import random
import statistics
import time
from collections.abc import Callable

from .support.events import consumer, producer
from .support.members import Member
from .support.trial import Trial

# Long enough for an election, and for a leader without a majority to step down.
_CUT_SECONDS = 3
_PAUSE_SECONDS = 100
_LEADER, _FOLLOWERS, _ONE_FOLLOWER = slice(0, 1), slice(1, 3), slice(1, 2)
# Whose packets are lost, on their way to whom, and whether only on connections that they opened.
_ONE_WAY_CUTS = [
    (_FOLLOWERS, _LEADER, False),
    (_LEADER, _FOLLOWERS, False),
    (_FOLLOWERS, _LEADER, True),
    (_LEADER, _FOLLOWERS, True),
    (_LEADER, _ONE_FOLLOWER, False),
]


class Faults:
    def __init__(self, trial: Trial, rounds: int) -> None:
        self._trial = trial
        self._rounds = rounds

    def a_set_with_a_secret_serves_every_client(self) -> None:
        trial = self._trial
        trial.start_set(
            "--check-back-after=1s", "--check-back-interval=1s", "--max-check-backs=1000"
        )
        self._set = trial.set
        for member in self._set.members:
            trial.start_probe(member)
        special = [producer("deduplicated", "repeat"), producer("transactions", "transact")]
        special += [consumer(each.topic, f"{each.topic}-readers") for each in special]
        trial.start_pair("java5", poll=0.5, more=special)
        trial.start_pair("go")
        trial.start_pair("grpc-java")
        trial.wait_for_clients()
        trial.audit()

    def rounds_of_killing_or_cutting_off_the_leader_lose_no_ack(self) -> None:
        faults = [self._kill, self._cut_off, self._silence, self._kill, self._cut_off_and_crash]
        pauses: dict[str, list[float]] = {}
        for number in range(1, self._rounds + 1):
            fault = faults[(number - 1) % len(faults)]
            pause = fault(self._set.leader())
            pauses.setdefault(fault.__name__.strip("_").replace("_", " "), []).append(pause)
            self._set.wait_until_all_vote()
            if number % 20 == 0:
                print(f"round {number}: {sum(len(it.acks) for it in self._trial.producers)} acks")
        self._trial.audit()
        for name, seconds in pauses.items():
            times = (
                f"{statistics.median(seconds):.1f} s at the median, {max(seconds):.1f} s at most"
            )
            print(f"{name}, {len(seconds)} times: the next ack came after {times}")

    def _fail_over(self, leader: Member, fault: Callable[[], None]) -> float:
        """Returns the seconds until another member has acknowledged a send."""
        began = time.monotonic()
        fault()
        self._trial.wait_for_probe(self._set.others(leader))
        return time.monotonic() - began

    def _kill(self, leader: Member) -> float:
        pause = self._fail_over(leader, leader.kill)
        leader.start()
        return pause

    def _cut_off(self, leader: Member) -> float:
        pause = self._fail_over(leader, lambda: self._set.cut_off(leader))
        self._set.heal()
        return pause

    def _silence(self, leader: Member) -> float:
        pause = self._fail_over(leader, leader.silence)
        leader.heal()
        return pause

    def _cut_off_and_crash(self, leader: Member) -> float:
        """The old leader dies at about the time that it erases what only it had written."""
        pause = self._cut_off(leader)
        leader.kill()
        leader.start()
        time.sleep(random.uniform(0, 0.2))
        leader.kill()
        leader.start()
        return pause

    def one_way_cuts_leave_a_majority_that_serves(self) -> None:
        for senders, receivers, only_dials in _ONE_WAY_CUTS:
            leader = self._set.leader()
            members = [leader, *self._set.others(leader)]
            for receiver in members[receivers]:
                receiver.drop_from(members[senders], only_dials)
            time.sleep(_CUT_SECONDS)
            self._trial.wait_for_probe(self._set.members)
            self._set.heal()
            self._set.wait_until_all_vote()
        self._trial.audit()

    def members_change_while_leaders_fail(self) -> None:
        newcomer = self._set.start_newcomer()
        self._change_during(self._kill, "add", newcomer)
        self._set.wait_until_all_vote()

        founder = self._set.members[0]
        self._set.make_leader(founder)
        self._change_during(self._cut_off, "remove", founder)
        founder.close()
        self._set.members.remove(founder)
        self._set.wait_until_all_vote()

        # The clients know only the founders' addresses, so the set goes back to those.
        founder.wipe()
        founder.start()
        self._set.members.append(founder)
        self._change_during(self._silence, "add", founder)
        self._set.wait_until_all_vote()
        self._change_during(self._kill, "remove", newcomer)
        newcomer.close()
        self._set.members.remove(newcomer)
        self._set.wait_until_all_vote()
        self._trial.audit()

    def _change_during(self, fault: Callable[[Member], float], action: str, member: Member) -> None:
        """The fault strikes a founder, which leads if it can, somewhere in the change."""
        victim = self._set.leader()
        if victim is member:
            victim = self._set.others(member)[0]
        command = self._set.begin_change(action, member)
        time.sleep(random.uniform(0, 0.3))
        fault(victim)
        command.kill()
        command.wait()
        self._set.change(action, member)

    def a_wiped_member_catches_up_and_then_the_leader_dies(self) -> None:
        wiped = self._set.others(self._set.leader())[0]
        wiped.kill()
        wiped.wipe()
        wiped.start()
        self._set.wait_until_all_vote()
        self._kill(self._set.leader())
        self._set.wait_until_all_vote()
        self._trial.audit()

    def all_members_die_at_once(self) -> None:
        for member in self._set.members:
            member.pause()
        for member in self._set.members:
            member.kill()
        for member in self._set.members:
            member.start()
        self._set.wait_until_all_vote()
        self._trial.wait_for_probe(self._set.members)
        self._trial.audit()

    def a_leader_wakes_after_100_seconds(self) -> None:
        leader = self._set.leader()
        self._fail_over(leader, leader.pause)
        time.sleep(_PAUSE_SECONDS)
        leader.resume()
        self._set.wait_until_all_vote()
        self._trial.wait_for_probe([leader])
        self._trial.audit()

    def consumers_get_every_ack_and_no_transaction_or_repeat_is_doubled(self) -> None:
        self._trial.finish()
