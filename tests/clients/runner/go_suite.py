"""The tests of the Go client. Each test's name starts with that of its feature."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .suite import OUTPUT, SOURCES, camel_case

_FOLDER = SOURCES / "go"
_BINARY = OUTPUT / "go.test"


class GoSuite:
    name = "go"

    def features(self) -> set[str]:
        files = _FOLDER.glob("*_test.go")
        return {path.name.removesuffix("_test.go").replace("_", "-") for path in files}

    def build(self) -> None:
        subprocess.run(["go", "test", "-c", "-o", _BINARY], cwd=_FOLDER, check=True)

    def command(self, features: Sequence[str], name_filter: str, home: Path) -> list[str]:
        pattern = f"^Test({'|'.join(map(camel_case, features))})"
        names = subprocess.check_output([_BINARY, "-test.list", pattern], text=True).split()
        chosen = "|".join(name for name in names if re.search(name_filter, name, re.IGNORECASE))
        options = ["-test.v", "-test.parallel=16", "-test.timeout=10m", f"-test.run=^({chosen})$"]
        return ["env", f"HOME={home}", str(_BINARY), *options]
