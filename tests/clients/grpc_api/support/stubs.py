"""Calls the broker through the Python client's generated stubs, past the client's own logic."""
# The client has no type annotations, and is installed only where these tests run.
# mypy: disable-error-code="import-not-found, import-untyped"

import queue
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict
from rocketmq.grpc_protocol import MessagingServiceStub, service_pb2

from .broker import grpc_address, unique
from .waiting import PATIENCE_SECONDS

# A message in protobuf's JSON form, with the names of the .proto files.
Fields = dict[str, Any]


class Stubs:
    def __init__(self) -> None:
        self._service = MessagingServiceStub(grpc.insecure_channel(grpc_address()))
        metadata = [("x-mq-client-id", unique("stubs"))]
        self._options = {"metadata": metadata, "timeout": PATIENCE_SECONDS}

    def call(self, method: str, **request: object) -> Fields:
        return _read(self._start(method, request))

    def stream(self, method: str, **request: object) -> list[Fields]:
        return list(map(_read, self._start(method, request)))

    @contextmanager
    def telemetry(self, settings: Fields) -> Iterator[Iterator[Fields]]:
        """Sends the settings, and gives the broker's commands."""
        outgoing: queue.Queue[object] = queue.Queue()
        outgoing.put(ParseDict({"settings": settings}, service_pb2.TelemetryCommand()))
        try:
            yield map(_read, self._service.Telemetry(iter(outgoing.get, None), **self._options))
        finally:
            outgoing.put(None)

    def _start(self, method: str, fields: Mapping[str, object]) -> Any:
        request = ParseDict(fields, getattr(service_pb2, f"{method}Request")())
        return getattr(self._service, method)(request, **self._options)


def _read(reply: Any) -> Fields:
    """A field with a wrong number or type is one that the stubs do not know."""
    whole = reply.SerializeToString(deterministic=True)
    reply.DiscardUnknownFields()
    assert reply.SerializeToString(deterministic=True) == whole, f"unknown fields beside {reply}"
    return dict(MessageToDict(reply, preserving_proto_field_name=True))
