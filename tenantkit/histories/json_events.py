"""JSON events in any exporter's spelling, as protobuf messages.

protobuf's own parser knows one spelling and is several times slower. This one walks the same
schema, and builds keyword arguments for the message's constructor.
"""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.problem import ReadError

MAX_CAUSES = 90
"""How deep failures may nest. protobuf itself stops at 100 levels."""

_Convert = Callable[[Any, "EventParser"], Any]
_BAD_VALUE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    json_format.Error,
)
_DURATION_PART = re.compile(r"(\d*)\.?(\d*)(ns|us|µs|ms|s|m|h)")
_NANOS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_PAYLOAD_KEYS = frozenset({"metadata", "data", "externalpayloads"})
_URL_SAFE = str.maketrans("-_", "+/", "\r\n")


class _BadField(Exception):
    """Its arguments are the path to the field. The value stays out, since it may be a payload."""


@lru_cache(maxsize=4096)
def plain_key(key: str) -> str:
    """The same for `eventId`, `event_id`, `EventId` and `EVENT-ID`."""
    return key.replace("_", "").replace("-", "").replace(" ", "").lower()


class EventParser:
    """Parses the events of one history."""

    def __init__(self) -> None:
        self.lossy = False
        """Whether any payload was exported in decoded, human-readable form."""
        self.depth = 0

    def parse(self, raw: object, position: int) -> HistoryEvent:
        """One event. Fields that this SDK does not know are dropped, as the SDK itself does."""
        try:
            return HistoryEvent(**_message(HistoryEvent.DESCRIPTOR)(raw, self))
        except _BadField as bad:
            what = f"has an invalid {'.'.join(bad.args)}"
        except _BAD_VALUE:
            what = "has a value of the wrong type" if isinstance(raw, dict) else "is not an object"
        raise ReadError("malformed", f"the event at position {position} {what}")


@cache
def _message(descriptor: Any) -> _Convert:
    fields = {plain_key(field.name): field for field in descriptor.fields}
    oneofs = {plain_key(oneof.name): oneof for oneof in descriptor.oneofs}
    known: dict[str, tuple[str, _Convert | None]] = {}

    def convert(raw: Any, parser: EventParser) -> dict[str, Any]:
        arguments = {}
        for key, value in raw.items():
            if value is None:
                continue
            if key not in known:
                if (field := fields.get(plain_key(key))) is None:
                    # Go's own JSON wraps a oneof's member in the oneof's name.
                    if plain_key(key) in oneofs and isinstance(value, dict) and len(value) == 1:
                        arguments.update(convert(value, parser))
                    continue
                known[key] = field.name, _field(field)
            name, convert_value = known[key]
            try:
                if convert_value is not None:
                    value = convert_value(value, parser)
                elif type(value) is not str:
                    raise TypeError
            except _BadField as bad:
                raise _BadField(name, *bad.args) from None
            except _BAD_VALUE:
                raise _BadField(name) from None
            arguments[name] = value
        return arguments

    return convert


def _field(field: Any) -> _Convert | None:
    """None for a plain string, which needs no call."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        return _map(field.message_type.fields_by_name["value"])
    one = _single(field)
    repeated = getattr(field, "is_repeated", None)
    if repeated is None:  # Older protobuf.
        repeated = field.label == field.LABEL_REPEATED
    if repeated:
        return lambda raw, parser: [one(item, parser) for item in _typed(raw, list)]
    return None if field.type == FieldDescriptor.TYPE_STRING else one


def _map(values: Any) -> _Convert:
    one = _single(values)
    build = message_factory.GetMessageClass(values.message_type) if values.message_type else None

    # Older protobuf takes only messages, not dicts, as a map's values.
    def built(value: Any) -> Any:
        return build(**value) if build and isinstance(value, dict) else value

    return lambda raw, parser: {key: built(one(item, parser)) for key, item in raw.items()}


def _single(field: Any) -> _Convert:
    if field.enum_type:
        return _enum(field.enum_type)
    if field.message_type:
        name = field.message_type.full_name
        if name in _SPECIAL:
            return _SPECIAL[name]
        if name.startswith("google.protobuf."):
            build = message_factory.GetMessageClass(field.message_type)
            return lambda raw, _: json_format.ParseDict(raw, build(), ignore_unknown_fields=True)
        return (
            _nested(field.message_type) if field.name == "cause" else _message(field.message_type)
        )
    return _SCALARS.get(field.type, _integer)


def _nested(descriptor: Any) -> _Convert:
    def convert(raw: Any, parser: EventParser) -> Any:
        if parser.depth >= MAX_CAUSES:
            raise ReadError("too-deep", f"a failure has more than {MAX_CAUSES} nested causes")
        parser.depth += 1
        cause = _message(descriptor)(raw, parser)
        parser.depth -= 1
        return cause

    return convert


@cache
def _enum(descriptor: Any) -> _Convert:
    prefix = plain_key(descriptor.name)
    numbers: dict[str, int] = {plain_key(value.name): value.number for value in descriptor.values}
    numbers |= {name.removeprefix(prefix): number for name, number in numbers.items()}

    def convert(raw: Any, _: EventParser) -> int:
        if isinstance(raw, str) and not raw.isdigit():
            return numbers.get(plain_key(raw), 0 if prefix != "eventtype" else -1)
        return _integer(raw, _)

    return convert


def _typed(raw: Any, expected: type) -> Any:
    if type(raw) is not expected:
        raise TypeError
    return raw


def _integer(raw: Any, _: EventParser) -> int:
    number = int(raw)
    if type(raw) is not str and (number != raw or raw is True or raw is False):
        raise ValueError
    return number


def _bytes(raw: str, _: object = None) -> bytes:
    try:
        return binascii.a2b_base64(raw, strict_mode=True)
    except binascii.Error:
        raw = raw.translate(_URL_SAFE).rstrip("=")
        return binascii.a2b_base64(raw + "=" * (-len(raw) % 4), strict_mode=True)


def _seconds_and_nanos(raw: dict[str, Any]) -> dict[str, int]:
    parts = {plain_key(key): value for key, value in raw.items()}
    return {key: int(parts.get(key) or 0) for key in ("seconds", "nanos")}


@lru_cache(maxsize=256)
def _epoch_seconds(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def _timestamp(raw: Any, _: EventParser) -> dict[str, int]:
    if isinstance(raw, dict):
        return _seconds_and_nanos(raw)
    whole, _dot, rest = raw.partition(".")
    zone = rest.lstrip("0123456789")
    fraction = rest[: len(rest) - len(zone)]
    return {"seconds": _epoch_seconds(whole + zone), "nanos": int(fraction[:9].ljust(9, "0"))}


def _duration(raw: Any, _: EventParser) -> dict[str, int]:
    return _seconds_and_nanos(raw) if isinstance(raw, dict) else _duration_text(raw)


@lru_cache(maxsize=256)
def _duration_text(text: str) -> dict[str, int]:
    """Such as `1.5s`, or Go's `1h0m0s`."""
    if len(text) > 60 or not text or _DURATION_PART.sub("", text.removeprefix("-")):
        raise ValueError
    total = sum(
        int(whole + fraction) * _NANOS[unit] // 10 ** len(fraction)
        for whole, fraction, unit in _DURATION_PART.findall(text)
    )
    sign = -1 if text.startswith("-") else 1
    return {"seconds": sign * (total // 10**9), "nanos": sign * (total % 10**9)}


@lru_cache(maxsize=256)
def _is_base64(encoding: str) -> bool:
    """`binary/plain` is valid base64 too, but not of anything that reads as a name."""
    try:
        return _bytes(encoding).decode("ascii").isprintable()
    except ValueError:
        return False


def _json_bytes(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _is_text(data: str | None) -> bool:
    """Some exports mark the metadata, and leave the data as base64 of its JSON."""
    try:
        json.loads(_bytes(data or ""))
    except ValueError:
        return True
    return False


def _payload(raw: Any, parser: EventParser) -> Payload:
    parts = raw
    if isinstance(raw, dict) and not raw.keys() <= _PAYLOAD_KEYS:
        parts = {plain_key(key): value for key, value in raw.items()}
    if not isinstance(parts, dict) or not parts.keys() <= _PAYLOAD_KEYS:
        return _shorthand(raw, parser)
    metadata, data = parts.get("metadata") or {}, parts.get("data")
    if not metadata and not isinstance(data, str | None):
        return _shorthand(raw, parser)
    # A codec server's UI marks what it has decoded. Such text may be valid base64 by chance.
    is_marked = "encodingDecoded" in metadata
    if is_marked:
        metadata = {k: v for k, v in metadata.items() if not k.endswith("Decoded")}
    if _is_base64(metadata.get("encoding", "")):
        metadata = {key: _bytes(value) for key, value in metadata.items()}
        is_json = metadata.get("encoding", b"").startswith(b"json/")
        readable = not isinstance(data, str | None) or (is_marked and is_json and _is_text(data))
    else:
        readable = metadata["encoding"].startswith("json/")
        metadata = {key: value.encode() for key, value in metadata.items()}
    parser.lossy |= readable
    payload = Payload(metadata=metadata, data=_json_bytes(data) if readable else _bytes(data or ""))
    if parts.get("externalpayloads"):
        external = {"externalPayloads": parts["externalpayloads"]}
        json_format.ParseDict(external, payload, ignore_unknown_fields=True)
    return payload


def _shorthand(value: Any, parser: EventParser) -> Payload:
    """The HTTP API and older UIs write a JSON payload as its bare value."""
    parser.lossy = True
    if value is None:
        return Payload(metadata={"encoding": b"binary/null"})
    metadata = {"encoding": b"json/plain"}
    if isinstance(value, dict) and "_protoMessageType" in value:
        value = dict(value)
        message_type = value.pop("_protoMessageType").encode()
        metadata = {"encoding": b"json/protobuf", "messageType": message_type}
    return Payload(metadata=metadata, data=_json_bytes(value))


def _payloads(raw: Any, parser: EventParser) -> dict[str, Any]:
    if isinstance(raw, list):
        whole = [isinstance(item, dict) and "metadata" in item for item in raw]
        parse = (_payload if is_whole else _shorthand for is_whole in whole)
        return {"payloads": [one(item, parser) for one, item in zip(parse, raw, strict=True)]}
    items = (raw.get("payloads") or raw.get("Payloads") or []) if raw is not None else []
    return {"payloads": [_payload(item, parser) for item in _typed(items, list)]}


_SPECIAL: dict[str, _Convert] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": _duration,
    "temporal.api.common.v1.Payload": _payload,
    "temporal.api.common.v1.Payloads": _payloads,
}
_SCALARS: dict[int, _Convert] = {
    FieldDescriptor.TYPE_STRING: lambda raw, _: _typed(raw, str),
    FieldDescriptor.TYPE_BOOL: lambda raw, _: _typed(raw, bool),
    FieldDescriptor.TYPE_BYTES: _bytes,
    FieldDescriptor.TYPE_DOUBLE: lambda raw, _: float(raw),
    FieldDescriptor.TYPE_FLOAT: lambda raw, _: float(raw),
}
