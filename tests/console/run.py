#!/usr/bin/env python3
"""Tests the console in headless Chromium, and /metrics with Prometheus's promtool.

Needs Playwright's Python package, and `chromium` and `promtool` on the PATH. Screenshots go to
target/console. Arguments are unittest's. With NO_BUILD=1 it takes target/debug/ringmq as it is.
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "clients"))

from actions import Actions
from fixture import open_browser
from lag import Lag
from messages import Messages
from outages import Outages
from pages import Pages
from sign_in import SignIn

from harness import REPOSITORY, exit_on_sigterm

__all__ = ["Actions", "Lag", "Messages", "Outages", "Pages", "SignIn"]

if __name__ == "__main__":
    exit_on_sigterm()
    if not os.environ.get("NO_BUILD"):
        subprocess.run(["cargo", "build", "--quiet", "--bin", "ringmq"], cwd=REPOSITORY, check=True)
    with open_browser():
        unittest.main(verbosity=2)
