"""What ringmq and Apache RocketMQ have in common for their callers."""

from collections.abc import Sequence
from typing import Self

from .process import Process


class Server:
    """A name server and a broker, running for the length of a `with` block."""

    def __init__(
        self,
        namesrv_port: int,
        broker_port: int,
        processes: Sequence[Process],
        grpc_port: int | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        """`processes` are in starting order; the last is the broker."""
        self.namesrv_address = f"{host}:{namesrv_port}"
        self.broker_address = f"{host}:{broker_port}"
        self.grpc_address = None if grpc_port is None else f"{host}:{grpc_port}"
        self.broker = processes[-1]
        self._processes = list(processes)

    @property
    def processes(self) -> Sequence[Process]:
        return self._processes

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def start(self) -> None:
        """Starts whatever is not running, with the same ports and data as before."""
        for process in self._processes:
            if not process.running:
                process.start()

    def kill(self) -> None:
        """Ends the broker with SIGKILL. A separate name server stays."""
        self.broker.kill()

    def restart(self) -> None:
        """Ends the broker with SIGKILL and starts it again."""
        self.kill()
        self.start()

    def stop(self) -> None:
        """Ends all processes cleanly."""
        for process in reversed(self._processes):
            process.stop()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        # The data is not used again, and RocketMQ's clean stop takes many seconds.
        for process in reversed(self._processes):
            process.kill()
