"""Reads the steps out of a page of the manual.

A word after the language of a fenced block makes the block a step. Readers do not see that word.

    python file=first.py    The block is saved under that name.
    sh run                  The block is run by bash, and must succeed.
    text output             The last `run` block must have printed this. `…` stands for any text
                            within a line.
    sh serve=FILE           The broker starts here, with that configuration file, in place of the
                            block's commands. On other pages it starts first, with its defaults.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY

GUIDES = REPOSITORY / "docs" / "guides"
FENCED_BLOCK = re.compile(r"^```(\w*) ?(\w*)=?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_PROGRAM_LANGUAGES = {"java", "go", "python"}


@dataclass(frozen=True)
class Block:
    language: str
    action: str
    argument: str
    text: str


def blocks_of(text: str) -> list[Block]:
    return [Block(*match) for match in FENCED_BLOCK.findall(text)]


def pages_with_steps() -> list[Path]:
    """Includes a page whose programs are unmarked, so that `programs_never_run` reports them."""
    return [
        page
        for page in sorted(GUIDES.glob("*.md"))
        if any(b.action or b.language in _PROGRAM_LANGUAGES for b in blocks_of(page.read_text()))
    ]


def programs_never_run(blocks: list[Block]) -> list[Block]:
    commands = "".join(block.text for block in blocks if block.action == "run")
    return [
        block
        for block in blocks
        if block.language in _PROGRAM_LANGUAGES
        and not (block.action == "file" and block.argument in commands)
    ]


def matches(shown: str, printed: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed) is not None
