"""Follows the guides whose names match: `python -m guides NAME_FILTER FOLDER`.

run.py names the broker's binary and the clients in the environment.
"""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import StartError, exit_on_sigterm

from .links import broken_links
from .pages import pages_with_steps
from .reader import PageError, follow

_PAGES_AT_ONCE = 3


def check_links() -> None:
    if broken := list(broken_links()):
        raise PageError("these links lead nowhere:\n" + "\n".join(broken))


def check_page(page: Path, folder: Path) -> None:
    try:
        follow(page, Path(os.environ["RINGMQ"]), folder)
    finally:
        # The runner keeps the folder among its logs, and would copy every jar.
        shutil.rmtree(folder / "lib", ignore_errors=True)


def run(name: str, test: Callable[[], None]) -> bool:
    started, fault = time.monotonic(), ""
    try:
        test()
    except (PageError, StartError) as error:
        fault = f"\n{error}"
    verdict = "FAIL" if fault else "PASS"
    print(f"--- {verdict}: {name} ({time.monotonic() - started:.2f}s){fault}\n", end="", flush=True)
    return not fault


def main() -> int:
    exit_on_sigterm()
    name_filter, folder = sys.argv[1], Path(sys.argv[2])
    tests: dict[str, Callable[[], None]] = {"links": check_links}
    for page in pages_with_steps():
        tests[page.stem] = partial(check_page, page, folder / page.stem)
    names = [name for name in tests if re.search(name_filter, name, re.IGNORECASE)]
    with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
        passed = list(pool.map(lambda name: run(name, tests[name]), names))
    return 0 if all(passed) else 1


sys.exit(main())
