"""Where the harness keeps its files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")


@contextmanager
def scratch_directory(prefix: str) -> Iterator[Path]:
    """A folder that is removed afterwards; under target/, since /tmp may refuse direct I/O."""
    parent = TARGET / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{prefix}-", dir=parent) as name:
        yield Path(name)
