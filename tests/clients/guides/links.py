"""Finds the links in the README and the manual that lead to no file or no heading."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness import REPOSITORY

from .pages import FENCED_BLOCK


def broken_links() -> Iterator[str]:
    for page in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", _prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                yield f"{page.relative_to(REPOSITORY)}: {link}"


def _prose(page: Path) -> str:
    return FENCED_BLOCK.sub("", page.read_text())


def _anchors(page: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
