"""A message as the tests and the drivers exchange it."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Message:
    topic: str
    body: bytes
    tag: str | None = None
    keys: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    group: str | None = None
    # Whole seconds since 1970, which is all that the Python and Rust clients can say.
    deliver_at: int | None = None
    priority: int | None = None
    lite_topic: str | None = None
    # Only in a message that was received.
    id: str = ""
    attempt: int = 0

    def to_json(self) -> dict[str, object]:
        return {**asdict(self), "body": base64.b64encode(self.body).decode()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        # Libraries differ in whether they give an absent field as null, "" or 0.
        present = {name: value for name, value in fields.items() if value}
        body, keys = base64.b64decode(fields["body"]), sorted(present.get("keys", []))
        return cls(**{**present, "body": body, "keys": keys})


def bodies(messages: Iterable[Message]) -> list[bytes]:
    return [message.body for message in messages]


def numbered(count: int) -> list[bytes]:
    return [b"%04d" % number for number in range(count)]
