"""Decoding payloads into plain data that checks can search."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Iterable, Mapping
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter, SerializationContext

from tenantkit.model.history import Role, Value

_JSON = (b"json/plain", b"json/protobuf")
# Headers that propagators write by hand often have no encoding at all.
_BINARY = (b"binary/plain", b"binary/protobuf", b"")
_MAX_DEPTH = 200


class Decoder:
    """Decodes with the user's codec and converter. It never raises: it says why it could not."""

    def __init__(
        self, converter: DataConverter | None = None, context: SerializationContext | None = None
    ) -> None:
        self._base = converter or DataConverter.default
        self._context = context
        self._bound: DataConverter | None = None

    def within(self, context: SerializationContext) -> Decoder:
        """A decoder for codecs whose key depends on the workflow or activity."""
        return Decoder(self._base, context)

    async def value(self, role: Role, key: str, payload: Payload) -> Value:
        """Decode one payload."""
        codec_error = None
        decoded = payload
        # The server indexes search attributes, so a codec never sees them.
        if self._base.payload_codec is not None and role != "search-attribute":
            try:
                codec = self._converter.payload_codec or self._base.payload_codec
                [decoded] = await codec.decode([payload])
            except Exception as error:
                codec_error = f"the codec raised {type(error).__name__}"
        value = self.unencrypted(role, key, decoded)
        if codec_error and value.unreadable:
            return Value(role, key, unreadable=codec_error)
        return value

    def unencrypted(self, role: Role, key: str, payload: Payload) -> Value:
        """Decode a payload that is already past the codec."""
        encoding = payload.metadata.get("encoding", b"")
        try:
            if encoding in _JSON:
                return Value(role, key, json.loads(payload.data))
            if encoding == b"binary/null":
                return Value(role, key)
            if encoding in _BINARY:
                return Value(role, key, payload.data.decode("latin-1"))
            return Value(role, key, plain(self._converter.payload_converter.from_payload(payload)))
        except Exception:
            # The error's own text may quote the payload, which must stay out of reports.
            name = encoding.decode("ascii", "replace")[:60]
            return Value(role, key, unreadable=f"no converter or codec reads this {name!r} payload")

    async def listed(self, role: Role, payloads: Iterable[Payload]) -> list[Value]:
        """Decode arguments or results, keyed by position."""
        return [await self.value(role, str(i), payload) for i, payload in enumerate(payloads)]

    async def named(self, role: Role, payloads: Mapping[str, Payload]) -> list[Value]:
        """Decode headers, memo fields or search attributes."""
        return [await self.value(role, key, payloads[key]) for key in sorted(payloads)]

    async def failure(self, failure: Failure) -> list[Value]:
        """Decode the message and details of a failure and of each of its causes."""
        values = [Value("failure", "message", failure.message)]
        if failure.stack_trace:
            values.append(Value("failure", "stack", failure.stack_trace))
        if failure.HasField("encoded_attributes"):
            values.append(await self.value("failure", "attributes", failure.encoded_attributes))
        for details in (
            failure.application_failure_info.details,
            failure.canceled_failure_info.details,
            failure.timeout_failure_info.last_heartbeat_details,
        ):
            values += await self.listed("failure", details.payloads)
        return values + (await self.failure(failure.cause) if failure.HasField("cause") else [])

    @property
    def _converter(self) -> DataConverter:
        if self._bound is None:
            self._bound = self._base.with_context(self._context) if self._context else self._base
        return self._bound


def plain(data: Any, depth: int = 0) -> Any:
    """Any Python value as JSON data, keeping all the text that it holds."""
    if isinstance(data, enum.Enum):
        data = data.value
    if data is None or isinstance(data, str | int | float):
        return data
    if depth > _MAX_DEPTH:
        return "…"
    if isinstance(data, bytes | bytearray):
        return data.decode("latin-1")
    if dataclasses.is_dataclass(data) and not isinstance(data, type):
        data = {field.name: getattr(data, field.name) for field in dataclasses.fields(data)}
    elif callable(dump := getattr(data, "model_dump", None)) and not isinstance(data, type):
        data = dump()
    if isinstance(data, Mapping):
        return {str(plain(key, depth + 1)): plain(item, depth + 1) for key, item in data.items()}
    if isinstance(data, set | frozenset):
        return sorted((plain(item, depth + 1) for item in data), key=repr)
    if isinstance(data, list | tuple):
        return [plain(item, depth + 1) for item in data]
    return str(data)
