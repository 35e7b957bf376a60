"""Runs the brokers side by side and records what they do."""

import sys
from pathlib import Path

# The client suites' harness starts the brokers here too.
sys.path.append(str(Path(__file__).resolve().parents[3] / "tests" / "clients"))
