"""Turning what observers saw into a trace's records: searched whole, then scrubbed and cut."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tenantkit.checks.canaries import Canaries
from tenantkit.checks.destinations import declared_destinations
from tenantkit.model.history import Value
from tenantkit.model.outside import Destination, OutsideCall, Write, address_of
from tenantkit.model.trace import Message, Trace
from tenantkit.runtime.observers.outside import statements
from tenantkit.runtime.observers.outside.credentials import (
    HIDDEN,
    Scrubber,
    is_secret_header,
    names_a_secret,
    secrets_in,
)
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState

MOST_KEPT = 16 * 1024
"""The characters of one body, statement or list of parameters that a trace keeps."""
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_HTTP_WRITES: Mapping[str, Write] = {
    "POST": "adds",
    "PATCH": "adds",
    "PUT": "replaces",
    "DELETE": "replaces",
}
_KEY_NAME = re.compile(r"idempoten|^client_?(request_?)?token$|^paypal-request-id$", re.IGNORECASE)
# Webhook URLs hold their credential as a part of the path.
_RANDOM_SEGMENT = re.compile(r"(?=[^/]*[a-z])(?=[^/]*[A-Z])(?=[^/]*\d)[^/]{20,}")


def destination_of(outgoing: Outgoing) -> str:
    """Its URL with the port, and with no user, password or query."""
    if outgoing.kind != "http":
        scheme, _, rest = outgoing.url.partition("://")
        address, slash, path = rest.partition("/")
        return f"{scheme}://{address.lower()}{slash}{path}"
    parts = urlsplit(outgoing.url)
    address = parts.netloc.rpartition("@")[2].lower()
    if not re.search(r":\d+$", address):
        address += f":{_PORTS.get(parts.scheme, '')}"
    return f"{parts.scheme}://{address}{parts.path or '/'}"


def with_observations(trace: Trace, state: ScenarioState) -> Trace:
    """The trace with its outside calls and log lines, and with no credential that those held."""
    seen = [one for one in list(state.recorder.outgoing) if not one.is_superseded]
    requests = (one for one in seen if one.kind == "http")
    secrets = (secret for one in requests for secret in secrets_in(one.url, one.headers))
    scrub = Scrubber(secret for secret in secrets if not state.policy.lists(secret))
    writer = _Writer(trace.canaries, scrub, declared_destinations(trace, state.policy))
    lines = [
        writer.line(replace(line, tenant=origin.tenant) if origin else line)
        for line, origin in list(state.recorder.logs)
        if (line.namespace, line.workflow_id) not in state.runs.stand_ins
    ]
    calls = (writer.call(one) for one in _without_repeats(seen))
    trace = replace(
        trace,
        messages=(*trace.messages, *lines),
        outside_calls=tuple(call for call in calls if call.operation not in statements.CONTROL),
    )
    return writer.failures(trace) if scrub.known else trace


def _without_repeats(seen: Sequence[Outgoing]) -> Iterator[Outgoing]:
    """A connection is listed once for its attempt, and not at all if what it carried was read."""

    def place(one: Outgoing) -> tuple[int, str]:
        return id(one.origin.attempt), address_of(destination_of(one))

    listed = {place(one) for one in seen if one.kind != "connection"}
    for one in seen:
        if one.kind != "connection":
            yield one
        elif place(one) not in listed:
            listed.add(place(one))
            yield one


class _Writer:
    def __init__(
        self, canaries: Mapping[str, str], scrub: Scrubber, declared: Sequence[Destination]
    ) -> None:
        self._canary_of, self._canaries = canaries, Canaries(canaries)
        self._scrub = scrub
        self._declared = " ".join(one.pattern for one in declared)

    def call(self, outgoing: Outgoing) -> OutsideCall:
        attempt, destination = outgoing.origin.attempt, destination_of(outgoing)
        body = _decoded(outgoing.body)
        operation, key = outgoing.operation, None
        write: Write = ""
        took_effect = outgoing.error is None
        # For each part, all that was sent and what may be shown of it.
        parts: dict[str, tuple[Any, Any]] = {}
        if outgoing.kind == "http":
            query = parse_qsl(urlsplit(outgoing.url).query, keep_blank_values=True)
            fields = body.items() if isinstance(body, dict) else parse_qsl(str(body)[:MOST_KEPT])
            pairs = (*outgoing.headers, *query, *fields)
            key = next((value for name, value in pairs if _KEY_NAME.search(name)), None)
            write = _HTTP_WRITES.get(operation, "")
            took_effect &= outgoing.status is not None and outgoing.status < 300
            destination = _RANDOM_SEGMENT.sub(self._segment, destination)
            parts["url"] = (outgoing.url, {"path": urlsplit(destination).path, **_hidden(query)})
            parts["headers"] = ([value for _, value in outgoing.headers], _hidden(outgoing.headers))
        elif outgoing.kind == "sql":
            text, parameters = outgoing.statement, outgoing.parameters
            operation, write = statements.operation_of(text)
            key = statements.idempotency_key(text, parameters)
            # An attempt that failed may have rolled its rows back.
            took_effect &= outgoing.rows != 0 and any(v.role == "result" for v in attempt.values)
            is_secret = names_a_secret(statements.without_literals(text, ""))
            parts["statement"] = (
                text,
                statements.without_literals(text, HIDDEN) if is_secret else text,
            )
            parts["parameters"] = (parameters, HIDDEN if is_secret else parameters)
        elif outgoing.kind == "file":
            write = "adds" if operation == "append" else "replaces"
            parts["path"] = (destination, "")
        is_binary = isinstance(body, bytes)
        is_secret = outgoing.kind == "file" and names_a_secret(destination.rpartition("/")[2])
        shown = f"{len(body)} bytes" if is_binary else HIDDEN if is_secret else body
        parts["body"] = (body.decode("latin-1") if is_binary else body, shown)
        content = json.dumps([parts[name][0] for name in parts if name != "headers"])
        assert outgoing.time is not None
        return OutsideCall(
            kind=outgoing.kind,
            destination=self._scrub(destination),
            operation=operation,
            tenant=outgoing.origin.tenant,
            namespace=attempt.call.namespace,
            workflow_id=attempt.call.workflow_id,
            run_id=attempt.call.run_id,
            step=attempt.call.name,
            step_id=attempt.call.step_id,
            attempt=attempt.call.attempt,
            time=outgoing.time,
            values=tuple(
                value
                for name, (sent, kept) in parts.items()
                if sent
                for value in self._values(Value("input", name, sent), _cut(kept))
            ),
            is_read=outgoing.is_read and outgoing.kind != "connection",
            error=outgoing.error,
            write=write,
            took_effect=bool(write) and took_effect,
            key=_digest(str(key)) if key else "",
            digest=_digest(content.replace(str(key), "") if key else content) if write else "",
        )

    def line(self, line: Message) -> Message:
        return replace(line, values=tuple(k for v in line.values for k in self._values(v, v.data)))

    def failures(self, trace: Trace) -> Trace:
        """An HTTP library's error quotes its URL, and so the credentials in that."""

        def clean(record: Any) -> Any:
            if not any(value.role == "failure" for value in record.values):
                return record
            kept = (self._values(v, v.data) if v.role == "failure" else [v] for v in record.values)
            errors = {"error": self._scrub(record.error)} if hasattr(record, "error") else {}
            return replace(record, values=tuple(v for part in kept for v in part), **errors)

        return replace(
            trace,
            runs=tuple(replace(run, events=tuple(map(clean, run.events))) for run in trace.runs),
            calls=tuple(map(clean, trace.calls)),
            messages=tuple(map(clean, trace.messages)),
            cases=tuple(
                case
                if case.status == "completed"
                else replace(case, outcome=self._scrub(case.outcome))
                for case in trace.cases
            ),
        )

    def _values(self, whole: Value, shown: Any) -> list[Value]:
        """What may be shown of a value, and the canaries that only the rest of it holds."""
        kept = replace(whole, data=self._scrub(shown))
        if kept.data == whole.data:
            return [whole]
        lost = {*self._canaries.tenants_in(whole.data)} - {*self._canaries.tenants_in(kept.data)}
        found = " ".join(self._canary_of[tenant] for tenant in sorted(lost))
        rest = Value(whole.role, f"{whole.key}, in the part not kept", found)
        return [kept] * bool(kept.data) + [rest] * bool(lost)

    def _segment(self, match: re.Match[str]) -> str:
        return match[0] if match[0] in self._declared else HIDDEN


def _decoded(body: bytearray) -> Any:
    """JSON as data, other text as text, and anything else as bytes."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return bytes(body)
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text) if text[:1] in ("{", "[") else text
    return text


def _hidden(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    return {name: HIDDEN if is_secret_header(name) else value for name, value in pairs}


def _cut(data: Any) -> Any:
    text = data if isinstance(data, str) else json.dumps(data)
    return data if len(text) <= MOST_KEPT else f"{text[:MOST_KEPT]}…"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
