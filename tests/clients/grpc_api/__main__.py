"""Runs features with one library: `python -m grpc_api LIBRARY NAME_FILTER FEATURE...`.

run.py starts the broker, and names it and the drivers in the environment.
"""

import re
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from .libraries import LIBRARIES
from .support.case import Case, cases_of
from .support.driver import Drivers

_TESTS_AT_ONCE = 24


def run(test: Case) -> bool:
    result = unittest.TestResult()
    started = time.monotonic()
    test.run(result)
    faults = "".join(f"\n{trace}" for _, trace in result.errors + result.failures)
    if result.skipped and not faults:
        line = f"--- SKIP: {test.name}: {result.skipped[0][1]}"
    else:
        verdict = "FAIL" if faults else "PASS"
        line = f"--- {verdict}: {test.name} ({time.monotonic() - started:.2f}s){faults}"
    print(f"{line}\n", end="", flush=True)
    return not faults


def main() -> int:
    name, name_filter, *features = sys.argv[1:]
    library = LIBRARIES[name]
    with Drivers(library) as drivers:
        tests = [
            case(method, drivers)
            for case in cases_of(features)
            if case.needs in library.offers
            for method in unittest.defaultTestLoader.getTestCaseNames(case)
        ]
        tests = [test for test in tests if re.search(name_filter, test.name, re.IGNORECASE)]
        with ThreadPoolExecutor(_TESTS_AT_ONCE) as pool:
            together = sorted((t for t in tests if not t.alone), key=lambda test: not test.slow)
            passed = list(pool.map(run, together))
        passed += [run(test) for test in tests if test.alone]
    return 0 if all(passed) else 1


sys.exit(main())
