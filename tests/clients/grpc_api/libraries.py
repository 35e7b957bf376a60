"""The client libraries under test, and what each of them offers."""

from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path


class Offers(Flag):
    BASICS = 0
    PUSH = auto()
    RECALL = auto()
    CHANGE_OF_INVISIBILITY = auto()
    LITE_AND_PRIORITY = auto()
    # The others open a broken Telemetry stream again after five minutes, or never.
    PROMPT_TELEMETRY = auto()


@dataclass(frozen=True)
class Library:
    language: str
    version: str
    offers: Offers

    @property
    def name(self) -> str:
        return self.language.lower()

    def features(self) -> set[str]:
        """The modules in features/ that apply."""
        return SHARED_FEATURES | (_PYTHON_FEATURES if self.name == "python" else set())


_PYTHON_FEATURES = {"docs", "endpoints", "stubs"}
_MODULES = (Path(__file__).parent / "features").glob("[a-z]*.py")
SHARED_FEATURES = {path.stem.replace("_", "-") for path in _MODULES} - _PYTHON_FEATURES

# Java's version is fetched from here. The others are checked against their drivers' lock files.
LIBRARIES = {
    library.name: library
    for library in (
        Library("Java", "5.2.0", ~Offers.BASICS),
        Library("Go", "5.1.4", ~Offers.PROMPT_TELEMETRY),
        Library("Python", "5.1.2", ~Offers.PROMPT_TELEMETRY),
        Library("Node", "1.0.8", ~Offers.BASICS),
        Library("Rust", "5.0.0", Offers.BASICS),
    )
}
