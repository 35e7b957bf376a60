"""The ways to overload a broker. Each ends by itself within seconds."""

import selectors
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from harness import remoting

from . import requests
from .confinement import frozen
from .run import Load, Run, offer

_FLOOD = ("--consumers", "0", "--timeout", "3s")
_LARGE = 4 << 20
_PATIENCE_SECONDS = 5


def _count_stored(address: str, topic: str, queues: int = 1) -> int:
    places = ({"topic": topic, "queueId": queue} for queue in range(queues))
    ends = [remoting.Request(remoting.MAX_OFFSET, place).encode() for place in places]
    with remoting.dial(address, timeout=10) as connection:
        return sum(int(remoting.call(connection, end).fields["offset"]) for end in ends)


def _quiet_client(run: Run, seconds: int) -> Load:
    return run.load("quiet", "--rate", "100", "--duration", f"{seconds}s")


def _judge_quiet_client(run: Run, load: Load, bound_millis: float = float("inf")) -> None:
    result = load.result()
    p99 = result["send_latency_us"]["p99"] / 1000
    is_sound = result["is_audit_clean"] and result["failed"] == 0
    note = f"a client at 100/s: p99 {p99:.1f} ms, {result['failed']} failed, {result['lost']} lost"
    run.expect(is_sound and p99 < bound_millis, note)


def _judge_refusal(run: Run, what: str, seconds: list[float]) -> None:
    slowest = max(seconds, default=float("inf"))
    run.expect(slowest < 1, f"{len(seconds)} {what}, the slowest in {slowest * 1000:.0f} ms")


def twice_the_rate(run: Run) -> None:
    highest = run.load("peak", "--rate", "max", "--duration", "3s", *_FLOOD).result()
    rate = int(highest["acked_per_second"])
    result = run.load("twice", "--rate", str(2 * rate), "--duration", "4s", *_FLOOD).result()
    refused = sum(count for cause, count in result["errors"].items() if "busy" in cause)
    stored = _count_stored(run.server.broker_address, "twice-0", 16)
    run.notes.append(f"highest {rate:,}/s; at twice that {result['acked_per_second']:,.0f}/s acked")
    run.expect(
        result["acked"] <= stored <= result["sent"] - refused,
        f"{result['acked']:,} acked, {refused:,} refused, {stored:,} stored",
    )
    # An open loop that is slowed shows it as latency.
    waited = result["send_latency_us"]["p99"] / 1e6
    run.expect(refused > 0 or waited > 1, f"the excess waited {waited:.1f} s, or was refused")


def _beside_flood(size: str) -> Callable[[Run], None]:
    def case(run: Run) -> None:
        window = ("--size", size, "--in-flight", "200000", "--producers", "1")
        flood = run.load("flood", "--rate", "max", "--duration", "7s", *window, *_FLOOD)
        time.sleep(0.5)
        _judge_quiet_client(run, _quiet_client(run, 6), bound_millis=50)
        result = flood.result()
        run.notes.append(f"flood {result['acked_per_second']:,.0f}/s, {result['failed']:,} failed")

    return case


def _count_answers(connections: list[socket.socket], seconds: float) -> Counter[int]:
    """Until none has come for this long."""
    codes: Counter[int] = Counter()
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, connection)
        while ready := selector.select(seconds):
            for key, _ in ready:
                try:
                    codes[remoting.read_reply(key.data).code] += 1
                except OSError:
                    codes[-1] += 1
                    selector.unregister(key.data)
    return codes


def stalled_disk(run: Run) -> None:
    address, (probe, *crowd) = run.server.broker_address, run.connect(201)
    remoting.call(probe, requests.send("stall", b"first"))
    refusals, codes = [], Counter[int]()
    with frozen(run.disk):
        for _ in range(8):
            for connection in crowd:
                connection.sendall(requests.send("stall", bytes(100_000)))
        codes += _count_answers(crowd, 1)
        for _ in range(100):
            started = time.monotonic()
            if remoting.call(probe, requests.send("stall", b"probe")).code == remoting.BUSY:
                refusals.append(time.monotonic() - started)
            time.sleep(0.02)
        run.expect(remoting.call(probe, requests.route("stall")).code == 0, "routes go on")
    codes += _count_answers(crowd, 1)
    _judge_refusal(run, "probes refused", refusals)
    stored = _count_stored(address, "stall") - 1
    run.expect(
        stored == codes[0] and codes[0] + codes[remoting.BUSY] == 8 * len(crowd),
        f"of {8 * len(crowd)} sends {codes[remoting.BUSY]} refused, "
        f"{codes[0]} acked after the thaw, {stored} stored, {codes[-1]} connections lost",
    )


def _stop_reading(run: Run, count: int) -> None:
    """Half of them ask for what is in memory, and half for what is on disk."""
    (filler,) = run.connect(1)
    for _ in range(400):
        remoting.call(filler, requests.send("backlog", bytes(250_000)))
    for number, connection in enumerate(run.connect(count)):
        offer([connection], requests.pull("backlog", 395 if number % 2 else number % 200) * 8)


def _longest_wait_for_messages(reader: socket.socket, goes_on: Callable[[], bool]) -> float:
    """Pulls again when it is told to, as clients do."""
    served, longest, code = time.monotonic(), 0.0, remoting.PULL_AGAIN
    while (goes_on() or code != 0) and longest < _PATIENCE_SECONDS:
        code = remoting.call(reader, requests.pull("backlog", 0)).code
        longest = max(longest, time.monotonic() - served)
        served = time.monotonic() if code == 0 else served
        time.sleep(0.05)
    return longest


def deaf_consumers(run: Run) -> None:
    quiet = _quiet_client(run, 7)
    _stop_reading(run, 2_000)
    wait = _longest_wait_for_messages(run.connect(1)[0], lambda: quiet.process.poll() is None)
    run.expect(wait < _PATIENCE_SECONDS, f"a consumer that reads waited up to {wait:.1f} s")
    _judge_quiet_client(run, quiet)


def _refused_connections(run: Run, most: int, wanted: int) -> list[float]:
    seconds: list[float] = []
    for _ in range(most):
        (connection,), started = run.connect(1), time.monotonic()
        if remoting.call(connection, requests.CLUSTER).code == remoting.BUSY:
            seconds.append(time.monotonic() - started)
            connection.close()
        if len(seconds) == wanted:
            break
    return seconds


def many_connections(run: Run) -> None:
    quiet = _quiet_client(run, 6)
    time.sleep(0.5)
    crowd = run.connect(10_000)
    remoting.call(crowd[0], requests.send("crowd", b"first"))
    for connection in crowd:
        connection.sendall(requests.send("crowd", bytes(1024)))
    acked = sum(remoting.read_reply(connection).code == 0 for connection in crowd)
    run.expect(acked == len(crowd), f"{acked:,} connections each had a send acked")
    _judge_refusal(run, "past the limit told so", _refused_connections(run, 3_000, 100))
    _judge_quiet_client(run, quiet)


def _send_slowly(connections: list[socket.socket], request: bytes, steps: int) -> None:
    """All but the last piece."""
    piece = len(request) // (steps + 1)
    for step in range(steps):
        for connection in connections:
            with suppress(OSError):
                connection.sendall(request[step * piece :][:piece])
        time.sleep(0.1)


def slow_frames(run: Run) -> None:
    quiet, request = _quiet_client(run, 7), requests.send("slow", bytes(_LARGE))
    (probe, *crowd), refusals = run.connect(501), []
    remoting.call(probe, requests.send("slow", b"first"))
    for connection in run.connect(30):
        connection.settimeout(0.1)
        started = time.monotonic()
        with suppress(TimeoutError):
            if remoting.call(connection, request[:100_000]).code == remoting.BUSY:
                refusals.append(time.monotonic() - started)
    _judge_refusal(run, "of 30 refused at their start", refusals)
    _send_slowly(crowd, request, 30)
    refused = _count_answers(crowd, 1.2)[remoting.BUSY]
    is_taken = remoting.call(probe, request).code == 0
    stored = _count_stored(run.server.broker_address, "slow")
    run.expect(is_taken and stored == 2, f"{refused} of 500 refused; a quick 4 MiB send is stored")
    _judge_quiet_client(run, quiet)


def no_descriptors(run: Run) -> None:
    flood = run.load("flood", "--rate", "100000", "--duration", "5s", "--timeout", "5s")
    time.sleep(1)
    _judge_refusal(run, "past the limit told so", _refused_connections(run, 2_000, 500))
    run.connect(2_000)
    result = flood.result()
    run.expect(
        result["is_audit_clean"] and result["failed"] == 0,
        f"{result['acked']:,} acked across segment rolls, {result['failed']} failed",
    )


def _crowd_grpc(run: Run, idle: int, slow: int) -> None:
    senders = run.connect(slow, run.server.grpc_address)
    offer(senders, requests.H2_PREFACE)
    for _ in range(idle):
        offer(run.connect(1, run.server.grpc_address), requests.H2_PREFACE)
    _send_slowly(senders, requests.unfinished_grpc_send(1_000_000), 10)


def grpc_crowd(run: Run) -> None:
    quiet = _quiet_client(run, 6)
    time.sleep(0.5)
    _crowd_grpc(run, 10_000, 600)
    _judge_quiet_client(run, quiet)


def all_at_once(run: Run) -> None:
    flood = run.load("flood", "--rate", "max", "--size", "64", "--duration", "9s", *_FLOOD)
    offer(run.connect(5_000), requests.CLUSTER)
    _stop_reading(run, 1_000)
    _crowd_grpc(run, 300, 200)
    _send_slowly(run.connect(200), requests.send("slow", bytes(_LARGE)), 10)
    result = flood.result()
    run.notes.append(f"flood {result['acked_per_second']:,.0f}/s, {result['failed']:,} failed")


@dataclass(frozen=True)
class Case:
    run: Callable[[Run], None]
    needs_own_disk: bool = False
    open_files: int | None = None


CASES = {
    "twice-the-rate": Case(twice_the_rate),
    "flood-1k": Case(_beside_flood("1KiB")),
    "flood-64": Case(_beside_flood("64")),
    "stalled-disk": Case(stalled_disk, needs_own_disk=True),
    "deaf-consumers": Case(deaf_consumers),
    "connections": Case(many_connections),
    "slow-frames": Case(slow_frames),
    "descriptors": Case(no_descriptors, open_files=256),
    "grpc-crowd": Case(grpc_crowd),
    "all-at-once": Case(all_at_once),
}
