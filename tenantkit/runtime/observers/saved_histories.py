"""Keeping credentials out of the histories that users commit.

A trace hides all that it does not need. A history must still replay, and workflow code may read any
header or error. So only the credentials go, and each has one stand-in wherever it was copied to.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.history import History
from tenantkit.model.trace import Trace
from tenantkit.model.withholding import stand_in_for, texts_in
from tenantkit.replay.rules import ReplayRules
from tenantkit.runtime.observers.outside.credentials import has_credential, names_a_credential
from tenantkit.runtime.state.quotes import Quotes

_LOGIN_NAME = re.compile(r"(?i)(^|[-_.])(auth|bearer|cookie|credentials?|jwt|pass|session)$")
_ID_NAME = re.compile(r"(?i)(?!.*session).*(id|tenant|org|account)")
_WORD = re.compile(r"[\w~+-]{8,}")
# Without its signature a JWT opens nothing, and code that reads its claims still runs.
_JWT = re.compile(r"eyJ[\w-]+\.eyJ[\w-]+\.(?P<secret>[\w-]+)")
_QUOTED = (
    re.compile(r"://[^/?#\s:@]*:(?!\d+[/?#])(?P<secret>[^/?#\s]+|[^\s@]+)@"),
    re.compile(r"://(?P<secret>[^/?#\s:@]+):?@"),  # Some services take their key as the user.
    re.compile(r"\b(?:Bearer|Basic) (?![A-Za-z][a-z]*(?![\w~+/=-]))(?P<secret>[\w.~+/=-]+)"),
    re.compile(r"""(?<![\w-])(?P<name>[\w-]++)(?:=['"]?|['"]: ?['"])(?P<secret>[^\s'"&;,)]+)"""),
)


def without_credentials(histories: Sequence[History], trace: Trace) -> list[History]:
    """Copies of a scenario's histories. What a codec has encoded is left as it is."""
    finder = _Finder(trace)
    for text in (text for one in histories for event in one.events for text in _errors_in(event)):
        finder.read(text)
    if not finder.stand_ins:
        return list(histories)
    hide = _replacer(finder.stand_ins)
    return [replace(one, events=[_hidden(e, hide) for e in one.events]) for one in histories]


class _Finder:
    """Reads the headers as it is made."""

    def __init__(self, trace: Trace) -> None:
        self.stand_ins: dict[str, str] = {}
        self._sent = {digest for call in trace.outside_calls for _, digest in call.credentials}
        self._hide_random = Quotes((), (), lambda: "", lambda *_: [])
        events = [event for run in trace.runs for event in run.events]
        values = [value for event in events for value in event.values]
        names = [
            name for run in trace.runs for name in (run.namespace, run.workflow_id, run.run_id)
        ]
        names += (name for e in events for name in (e.name, e.task_queue, e.workflow_id) if name)
        self._names = "\0".join(names)
        """These cannot be replaced, so neither can a value from which the code made one."""
        data = [value.data for value in values if value.role not in ("header", "failure")]
        # A sentence or a URL may be a copy of an error.
        ids = [text for text in texts_in(data) if not re.search(r"\s|://", text)]
        headers, logins = set[str](), set[str]()
        for header in (value for value in values if value.role == "header"):
            is_tracing = ReplayRules().ignores_header(header.key)
            for name, text in _named_texts(header.key, header.data):
                headers.add(text)
                if text in trace.withheld and _is_login(name):
                    logins.add(text)
                elif text not in trace.withheld or is_tracing or _ID_NAME.fullmatch(name):
                    ids.append(text)
        self._ids = "\0".join([*names, *ids])
        """What the code may parse or route by."""
        for text in headers:
            self.read(text)
        for text in logins:
            secret = re.sub(r"^[A-Za-z]+ ", "", text)  # Code may look for the scheme.
            if secret not in (self._names if _is_distinctive(secret) else self._ids):
                self._add(secret, f'"{text}"')

    def read(self, text: str) -> None:
        """A word also counts if it looks random or was sent as a credential, and is no id."""
        for token in _JWT.finditer(text):
            self._add(token["secret"], token[0])
        for found in (one for pattern in _QUOTED for one in pattern.finditer(text)):
            if "name" not in found.groupdict() or _is_login(found["name"]):
                self._add(found["secret"], found[0])
        for word in _WORD.findall(_JWT.sub("", text)):
            is_suspect = self._hide_random(word) != word or has_credential(self._sent, word)
            if is_suspect and word not in self._ids:
                self._add(word, f'"{word}"')

    def _add(self, secret: str, context: str) -> None:
        """A password such as `postgres` is replaced only where it stands as one."""
        if not _JWT.search(secret):
            piece = secret if _is_distinctive(secret) and secret not in self._names else context
            before, _, after = piece.rpartition(secret)
            self.stand_ins[piece] = before + stand_in_for(secret) + after


def _is_login(name: str) -> bool:
    return names_a_credential(name) or bool(_LOGIN_NAME.search(name))


def _is_distinctive(secret: str) -> bool:
    return len(secret) >= (16 if secret.isalpha() else 8)


def _named_texts(name: str, data: Any) -> Iterator[tuple[str, str]]:
    """Each text in plain data, after the nearest key."""
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else ((name, one) for one in data):
            yield from _named_texts(key, item)
    elif isinstance(data, str):
        yield name, data


def _messages_in(message: Message) -> Iterator[Any]:
    yield message
    for field, content in message.ListFields():
        if field.message_type:
            many = content.values() if isinstance(content, Mapping) else content
            for item in [content] if isinstance(content, Message) else many:
                yield from _messages_in(item) if isinstance(item, Message) else ()


def _errors_in(event: HistoryEvent) -> Iterator[str]:
    """The trace has these only with much else hidden too."""
    for failure in (one for one in _messages_in(event) if isinstance(one, Failure)):
        yield from (failure.message, failure.stack_trace)
        for payload in (one for one in _messages_in(failure) if isinstance(one, Payload)):
            with contextlib.suppress(ValueError):
                data = json.loads(payload.data)
                yield from (json.dumps(data, ensure_ascii=False), *texts_in(data))


def _replacer(stand_ins: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Replaces each piece as it is, and as JSON spells it. One in quotes is a whole text."""
    forms = {}
    for pair in stand_ins.items():
        for spell in (str, _in_json, lambda text: _in_json(text, ensure_ascii=False)):
            old, new = (spell(text).encode(errors="replace") for text in pair)
            forms[old] = new
    pieces = b"|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    pattern = re.compile(rb'(?:%b)(?!(?<="):)' % pieces)  # Never a key.
    return lambda data: pattern.sub(lambda found: forms[found[0]], b'"%b"' % data)[1:-1]


def _in_json(text: str, *, ensure_ascii: bool = True) -> str:
    return json.dumps(text, ensure_ascii=ensure_ascii)[1:-1]


def _hidden(original: HistoryEvent, hide: Callable[[bytes], bytes]) -> HistoryEvent:
    event = HistoryEvent.FromString(original.SerializeToString())
    for part in _messages_in(event):
        # In protobuf's own format, a text of another length would not parse.
        if isinstance(part, Payload) and part.metadata.get("encoding") != b"binary/protobuf":
            part.data = hide(part.data)
        elif isinstance(part, Failure):
            part.message = hide(part.message.encode()).decode()
            part.stack_trace = hide(part.stack_trace.encode()).decode()
    headers = event.nexus_operation_scheduled_event_attributes.nexus_header
    for name in list(headers):
        headers[name] = hide(headers[name].encode()).decode()
    return event
