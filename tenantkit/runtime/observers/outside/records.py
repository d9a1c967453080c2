"""Turning the outside calls that hooks saw into a trace's records, which hold no values."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from tenantkit.model.outside import Destination, OutsideCall, Write
from tenantkit.model.stored import Entry, Item, Scoping, Setting
from tenantkit.model.withholding import digest_of
from tenantkit.runtime.observers.outside.credentials import credential_digests
from tenantkit.runtime.observers.sql.execution import CONTROL, Execution
from tenantkit.runtime.observers.stores.items import Items
from tenantkit.runtime.observers.summaries import Summaries
from tenantkit.runtime.state.outgoing import BACKGROUND, Outgoing

_MOST_PARSED = 8 * 1024 * 1024
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_HTTP_WRITES: Mapping[str, Write] = {
    "POST": "adds",
    "PATCH": "adds",
    "PUT": "replaces",
    "DELETE": "replaces",
}
_FILE_WRITES: Mapping[str, Write] = {
    "append": "adds",
    "log": "",
    "run": "",
    "read": "",
    "delete": "",
}
_KEY_NAME = re.compile(r"idempoten|^client_?(request_?)?token$|^paypal-request-id$", re.IGNORECASE)
_URL = re.compile(r"([^:]*)://(?:[^/?#]*@)?([^/?#]*)([^?#]*)")


def destination_of(outgoing: Outgoing) -> str:
    """Its URL with the port, and with no user, password or query."""
    if outgoing.kind != "http" or not (url := _URL.match(outgoing.url)):
        scheme, _, rest = outgoing.url.partition("://")
        address, slash, path = rest.partition("/")
        return f"{scheme}://{address.lower()}{slash}{path}"
    scheme, address = url[1].lower(), url[2].lower()
    if not re.search(r":\d+$", address):
        address += f":{_PORTS.get(scheme, '')}"
    return f"{scheme}://{address}{url[3] or '/'}"


def records_of(
    calls: Sequence[Outgoing],
    declared: Sequence[Destination],
    summaries: Summaries,
    items: Items,
) -> Iterator[OutsideCall]:
    """One for each call that sent something. Background work counts only with a tenant's data."""
    for outgoing in (one for one in calls if not one.is_superseded):
        call = _record(outgoing, declared, summaries, items)
        if outgoing.origin is BACKGROUND:
            stored = (*call.written, *call.changed, *call.deleted)
            if summaries.hold_canaries(call.values) or any(item.owner for item in stored):
                yield call
        elif call.operation not in CONTROL or summaries.hold_canaries(call.values):
            yield call


class _Meaning(NamedTuple):
    """What a call does, in the terms of its kind."""

    operation: str
    parts: Mapping[str, Any]
    """What it sent besides its body, by name."""
    body: str = "body"
    write: Write = ""
    succeeded: bool = True
    key: object = None


def _request(outgoing: Outgoing, body: Any) -> _Meaning:
    query = parse_qsl(outgoing.url.partition("?")[2])
    fields = body.items() if isinstance(body, dict) else parse_qsl(outgoing.sent.head)
    pairs = (*outgoing.headers, *query, *fields)
    headers: dict[str, str] = {}
    for name, value in outgoing.headers:
        headers[name] = f"{headers[name]}, {value}" if name in headers else str(value)
    return _Meaning(
        outgoing.operation,
        {"url": outgoing.url, "headers": headers},
        write=outgoing.write or _HTTP_WRITES.get(outgoing.operation, ""),
        succeeded=outgoing.status is not None and outgoing.status < 300,
        key=next((value for name, value in pairs if _KEY_NAME.search(name)), None),
    )


def _statement(outgoing: Outgoing, _: Any) -> _Meaning:
    from tenantkit.runtime.observers.sql import parsing  # sqlglot is slow to import.

    statements = parsing.statements_of(outgoing)
    operation, write = parsing.operation_of(statements)
    # An attempt that failed may have rolled its rows back.
    has_result = any(value.role == "result" for value in outgoing.origin.attempt.values)
    return _Meaning(
        operation or outgoing.operation,
        {"statement": outgoing.statement},
        body="parameters",
        write=write,
        succeeded=outgoing.rows != 0 and has_result,
        key=parsing.idempotency_key(statements, next(iter(outgoing.parameters), ())),
    )


def _file(outgoing: Outgoing, _: Any) -> _Meaning:
    write = outgoing.write or _FILE_WRITES.get(outgoing.operation, "replaces")
    return _Meaning(outgoing.operation, {"path": outgoing.url}, write=write)


def _command(outgoing: Outgoing, _: Any) -> _Meaning:
    succeeded = bool(outgoing.rows) or outgoing.operation.endswith("PUBLISH")
    return _Meaning(outgoing.operation, {}, "arguments", outgoing.write or "", succeeded)


def _connection(outgoing: Outgoing, _: Any) -> _Meaning:
    return _Meaning(outgoing.operation, {})


_MEANINGS = {
    "http": _request,
    "sql": _statement,
    "redis": _command,
    "file": _file,
    "connection": _connection,
}


def _record(
    outgoing: Outgoing,
    declared: Sequence[Destination],
    summaries: Summaries,
    items: Items,
) -> OutsideCall:
    call, url = outgoing.origin.attempt.call, destination_of(outgoing)
    text, fields = outgoing.sent.text(_MOST_PARSED), None
    with contextlib.suppress(ValueError, RecursionError):
        fields = json.loads(text) if text.startswith(("{", "[")) else None
    meaning = _MEANINGS[outgoing.kind](outgoing, fields)
    body, is_whole = summaries.of_sent(meaning.body, outgoing.sent, fields)
    values = [summaries.of("input", name, data) for name, data in meaning.parts.items() if data]
    content = [str(data) for name, data in meaning.parts.items() if name != "headers"]
    key = str(meaning.key or "")
    content.append(text if key and key in text else body.digest)
    matched = [one for one in declared if one.matches(url)]
    store = outgoing.store or url
    credentials = credential_digests(outgoing)
    # A cached connection or client keeps its address, as it keeps its password.
    if outgoing.kind in ("sql", "http") and (named := items.ownership.of_key(items.steady(url))):
        credentials += (("address", digest_of(f"the address of {named}")),)
    assert outgoing.time is not None
    return OutsideCall(
        kind=outgoing.kind,
        destination=items.shown(url),
        matched=tuple(one.shown().pattern for one in matched),
        path=digest_of(url),
        operation=meaning.operation,
        tenant=outgoing.origin.tenant,
        namespace=call.namespace,
        workflow_id=call.workflow_id,
        run_id=call.run_id,
        step=call.name,
        step_id=call.step_id,
        attempt=call.attempt,
        number=outgoing.number,
        time=outgoing.time,
        lines=outgoing.lines,
        values=(*values, body) if body.size else tuple(values),
        is_read=outgoing.is_read and is_whole and outgoing.kind != "connection",
        unread_because=outgoing.unread_because if is_whole else "it inflates to over 1 GB",
        error=outgoing.error,
        write=meaning.write,
        took_effect=bool(meaning.write) and meaning.succeeded and outgoing.error is None,
        key=digest_of(key) if key else "",
        digest=digest_of(" ".join(content).replace(key, "")) if meaning.write else "",
        credentials=credentials,
        read=_items_of(outgoing, store, outgoing.read, items),
        written=items.of(store, outgoing.written),
        changed=_items_of(outgoing, store, outgoing.changed, items),
        deleted=_items_of(outgoing, store, outgoing.deleted, items),
        scoping=_scoping_of(outgoing, url, items),
    )


def _items_of(
    outgoing: Outgoing, url: str, entries: Sequence[Entry], items: Items
) -> tuple[Item, ...]:
    """The items for some of a call's entries. A row is shared if its parent is."""
    parents = outgoing.source.parents if isinstance(outgoing.source, Execution) else {}
    shared = {
        table
        for table, above in parents.items()
        if any(one.is_shared for one in items.of(url, [Entry(name) for name in above]))
    }
    found = items.of(url, entries)
    return tuple(replace(one, is_shared=True) if one.collection in shared else one for one in found)


def _scoping_of(outgoing: Outgoing, url: str, items: Items) -> Scoping | None:
    """What a trace keeps of how a statement chose its rows, if there is anything to say."""
    if not isinstance(execution := outgoing.source, Execution):
        return None
    kept = (one for one in execution.assigned if execution.session and execution.session.keeps(one))
    left = (Setting(one.name, one.tenant(items.ownership)) for one in kept)
    scoping = Scoping(
        columns=tuple(dict.fromkeys(execution.columns)),
        unscoped=items.of(url, [Entry(table) for table in dict.fromkeys(execution.unscoped)]),
        relies_on=tuple(Setting(*one) for one in dict.fromkeys(execution.relies_on)),
        leaves=tuple(one for one in left if one.tenant),
        gap=execution.gap,
    )
    return None if scoping == Scoping() else scoping
