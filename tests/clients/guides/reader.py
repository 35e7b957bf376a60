"""Does what a page tells its reader to do, in a folder and against a broker of its own."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

from harness import Ringmq

from .pages import blocks_of, matches, programs_never_run

_STEP_SECONDS = 90
# Each block has a shell of its own, so a file carries the exported variables to the next.
_SCRIPT = "source .exports\n{}\nexport -p >.exports"


class PageError(Exception):
    """The page says something that did not happen."""


def follow(page: Path, binary: Path, folder: Path) -> None:
    text = page.read_text()
    for path in ("/etc/ringmq", "/var/lib/ringmq"):
        (folder / path[1:]).mkdir(parents=True)
        text = text.replace(path, f"{folder}{path}")
    files = [block.argument for block in blocks_of(text) if block.action == "serve"]
    broker = Ringmq(binary, folder, [f"--config={file}" for file in files])
    blocks = blocks_of(_on_loopback(text, broker))
    if unused := programs_never_run(blocks):
        raise PageError(f"no step runs this program:\n{unused[0].text}")
    _install_tools(binary, folder)
    (folder / ".exports").write_text(f"export RINGMQ_SERVER={broker.namesrv_address}\n")

    printed = ""
    try:
        if not files:
            broker.start()
        for block in blocks:
            match block.action:
                case "file":
                    (folder / block.argument).write_text(block.text)
                case "serve":
                    broker.start()
                case "run":
                    printed = _run(block.text, folder)
                case "output":
                    if not matches(block.text, printed):
                        raise PageError(f"the page shows:\n{block.text}but it printed:\n{printed}")
                case unknown if unknown:
                    raise PageError(f"a block is marked `{unknown}`, which is no kind of step")
    finally:
        broker.kill()


def _on_loopback(text: str, broker: Ringmq) -> str:
    """Replaces the page's hosts with this machine, and the default ports with the broker's."""
    addresses = {9876: broker.namesrv_address, 8081: broker.grpc_address, 9880: broker.http_address}
    for default, address in addresses.items():
        text = text.replace(f":{default}", f":{str(address).rpartition(':')[2]}")
    return text.replace("mq.example.com", "localhost").replace("0.0.0.0", "127.0.0.1")


def _install_tools(binary: Path, folder: Path) -> None:
    """Stands in for the steps that need the network: the runner has fetched the clients."""
    tools: dict[str, list[str]] = json.loads(os.environ["GUIDE_TOOLS"])
    (folder / "bin").mkdir()
    for name, command in {**tools, "ringmq": [str(binary)]}.items():
        script = folder / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
    (folder / "lib").mkdir()
    for jar in map(Path, os.environ["GUIDE_JARS"].split(os.pathsep)):
        (folder / "lib" / jar.name).symlink_to(jar)
    for name in ("go.mod", "go.sum"):
        (folder / name).write_bytes(Path(os.environ["GUIDE_GO_MODULE"], name).read_bytes())


def _run(commands: str, folder: Path) -> str:
    with subprocess.Popen(
        ["bash", "-euc", _SCRIPT.format(commands)],
        cwd=folder,
        env={**os.environ, "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed, errors = shell.communicate(timeout=_STEP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            printed, errors = shell.communicate()
            errors += f"It had not ended after {_STEP_SECONDS} s.\n"
    if shell.returncode:
        raise PageError(f"this step failed:\n{commands}It printed:\n{printed}{errors}")
    return printed
