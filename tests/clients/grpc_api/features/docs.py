import os
import re
import subprocess
import sys
from pathlib import Path

from harness import REPOSITORY

from ..support.broker import grpc_address
from ..support.case import Case
from ..support.waiting import PATIENCE_SECONDS
from ..table import table

_DEFAULT_ADDRESS = "127.0.0.1:8081"
_LAUNCHER = Path(__file__).parents[1] / "drivers" / "python" / "on_loopback.py"


class Docs(Case):
    def test_the_example_prints_its_message_and_ends(self) -> None:
        self.ringmq_only("RocketMQ's proxy creates neither topics nor groups")
        readme = (REPOSITORY / "README.md").read_text()
        [example] = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
        self.assertIn(_DEFAULT_ADDRESS, example)
        script = Path(os.environ["HOME"], "example.py")
        script.write_text(example.replace(_DEFAULT_ADDRESS, grpc_address()))

        command = [sys.executable, str(_LAUNCHER), str(script)]
        output = subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS)

        self.assertEqual("hello\n", output)

    def test_the_compatibility_table_says_what_the_suites_run(self) -> None:
        page = (REPOSITORY / "docs" / "reference" / "clients.md").read_text()

        self.assertTrue(f"\n{table()}\n" in page, f"the table should be:\n{table()}")
