"""Prints the table of gRPC clients for docs/reference/clients.md: `python -m grpc_api.table`.

A cell says yes if that client's suite runs the row's tests.
"""

from .libraries import LIBRARIES, SHARED_FEATURES
from .support.case import cases_of

_FIRST = ["start-up", "send", "orderly", "timer", "transaction", "push", "filters", "invisibility"]
_FIRST += ["retry", "both-protocols", "recovery"]


def table() -> str:
    libraries = LIBRARIES.values()
    rows = [["Feature", *(f"{library.language} {library.version}" for library in libraries)]]
    for case in cases_of([*_FIRST, *sorted(SHARED_FEATURES.difference(_FIRST))]):
        cells = ("yes" if case.needs in library.offers else "-" for library in libraries)
        rows.append([str(case.__doc__), *cells])
    header, *lines = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *lines])


if __name__ == "__main__":
    print(table(), end="")
