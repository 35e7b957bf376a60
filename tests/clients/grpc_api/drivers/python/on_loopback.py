"""Runs a script that uses rocketmq-python-client: `on_loopback.py SCRIPT ARGUMENT...`."""
# mypy: disable-error-code="import-not-found"

import runpy
import sys

from rocketmq.v5.util import Misc

# To learn its own address, the client would connect a socket to a host on the internet.
Misc._Misc__LOCAL_IP = "127.0.0.1"

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
