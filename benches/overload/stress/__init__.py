"""Overloads a broker of its own in one way after another, and records what it does."""

import sys
from pathlib import Path

# The client suites' harness starts the broker here too.
sys.path.append(str(Path(__file__).resolve().parents[3] / "tests" / "clients"))
