"""Decoding payloads into plain data that checks can search."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.common import RawValue
from temporalio.converter import DataConverter, DefaultPayloadConverter, SerializationContext

from tenantkit.histories.plain import plain
from tenantkit.model.history import Role, Value
from tenantkit.sdk.private import STORAGE_REFERENCES

_JSON = (b"json/plain", b"json/protobuf")
_BINARY = (b"binary/plain", b"binary/protobuf")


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
        if _is_reference(payload):
            return await self._stored(role, key, payload)
        codec_error = None
        decoded = payload
        # The server indexes search attributes, so a codec never sees them.
        if self._base.payload_codec is not None and role != "search-attribute":
            stored = payload.SerializeToString()  # A codec may decode in place.
            try:
                codec = self._converter.payload_codec or self._base.payload_codec
                [decoded] = await codec.decode([Payload.FromString(stored)])
            except Exception as error:
                codec_error = f"the codec raised {type(error).__name__}"
        value = self.unencrypted(role, key, decoded)
        if codec_error and value.unreadable:
            value = Value(role, key, unreadable=codec_error)
        if value.unreadable or decoded != payload:
            metadata = ((k, v.decode("latin-1")) for k, v in sorted(payload.metadata.items()))
            return dataclasses.replace(value, sealed=tuple(metadata))
        return value

    def unencrypted(self, role: Role, key: str, payload: Payload) -> Value:
        """Decode a payload that the codec has already decoded, or never encoded."""
        encoding = payload.metadata.get("encoding", b"")
        if _is_reference(payload):
            return Value(role, key, unreadable="it is in external storage, and no driver was given")
        # Headers that propagators write by hand often have no encoding at all.
        encoding = encoding or b"binary/plain" * (role == "header")
        try:
            # A codec may set no encoding, and then its bytes must not pass for text.
            if encoding in _JSON or (not encoding and payload.data[:1] in (b"{", b"[", b'"')):
                return Value(role, key, json.loads(payload.data))
            if encoding == b"binary/null" or not (encoding or payload.data):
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

    async def _stored(self, role: Role, key: str, reference: Payload) -> Value:
        """The payload is fetched as it was stored, since its metadata says whose key sealed it."""
        if getattr(self._base, "external_storage", None) is None:
            return dataclasses.replace(self.unencrypted(role, key, reference), sealed=())
        raw = dataclasses.replace(
            self._converter, payload_converter_class=DefaultPayloadConverter, payload_codec=None
        )
        try:
            [stored] = await raw.decode([reference], [RawValue])
        except Exception as error:
            why = f"external storage raised {type(error).__name__}"
            return Value(role, key, unreadable=why, sealed=())
        return await self.value(role, key, stored.payload)

    @property
    def _converter(self) -> DataConverter:
        if self._bound is None:
            self._bound = self._base.with_context(self._context) if self._context else self._base
        return self._bound


def _is_reference(payload: Payload) -> bool:
    return any(payload.metadata.get(key) == mark for key, mark in STORAGE_REFERENCES)
