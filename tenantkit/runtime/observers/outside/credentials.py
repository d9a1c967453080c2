"""Recognising the credentials of outside calls. Only a digest, and where they are, is kept."""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import re
from collections.abc import Iterator, Set
from urllib.parse import parse_qsl, unquote

from tenantkit.model.outside import Exposure
from tenantkit.model.trace import Trace
from tenantkit.model.withholding import digest_of, texts_in
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.state.sent import HEAD

# Anything shorter would be found by chance.
_SHORTEST = 8
_NAMES = r"password|passwd|secret|(api|access|auth|secret|private|subscription)[-_]?key"
_IN_BODY = re.compile(rf"(?i)({_NAMES}|(access|api|auth|refresh)[-_]?token)$")
# In a body, a plain `token` is as likely to name a card or a page.
_IN_ENVELOPE = re.compile(rf"(?i)({_NAMES}|token|authorization)$")
# Some APIs call it just `key`. A record's key seldom has this length and both cases.
_API_KEY = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[\w-]{32,}")
# Runs alone show whether one of these is a tenant's. Its name does not prove that it is secret.
_PERHAPS_IN_HEADER = re.compile(r"(?i)[-_](auth|key|credentials?|(tenant|account)([-_]?id)?)$")
_IN_COOKIE = re.compile(r"(?i)session|token|auth")
_NO_CREDENTIAL = re.compile(r"(?i)idempoten|(client|request|page|next|continuation|task)[-_]?token")
_LOGIN = re.compile(r"[^/]*//([^/?#]*)@")
# A signature is new in each request, but the id of its key is not.
_KEY_ID = re.compile(
    r'(?i)\b(?:(?:credential|key_?id|oauth_consumer_key)="?|(?:SharedKey|AWS) )([^/",:\s]+)'
)
_NAMES_A_KEY_ID = re.compile(r"(?i)(-credential|access_?(key_?)?id|key-pair-id|consumer_key)$")
_JSON_FIELD = re.compile(r'"([\w-]++)"\s*:\s*"([^"\\]++)"')
# A slash may be a part of a token, or of the URL around it.
_WORDS = (re.compile(rf"[\w.~+/-]{{{_SHORTEST},}}"), re.compile(rf"[\w.~+-]{{{_SHORTEST},}}"))


def exposures_in(trace: Trace, state: ScenarioState) -> Iterator[Exposure]:
    """Give it the trace while its errors still have what they quote."""
    ids = {run.workflow_id for run in trace.runs}
    sent = {
        secret.rstrip("="): (step, where)
        for step, where, secret in _sent_credentials(state)
        if len(secret) >= _SHORTEST and secret not in ids and not state.policy.lists(secret)
    }
    quoted_in = functools.cache(lambda text: sent.keys() & _words_in(text))
    for run in trace.runs if sent else ():
        stored, reported = state.runs.by_id[run.run_id].events, set[str]()
        for event, raw in zip(run.events, stored, strict=False):
            for value in event.values:
                quoted = {one for text in texts_in(value.data) for one in quoted_in(text)}
                for secret in sorted(quoted - reported):
                    # A codec, a converter or external storage may each have kept it out.
                    if _is_among(secret, raw.SerializeToString()):
                        reported.add(secret)
                        yield Exposure(
                            run_id=run.run_id,
                            event_id=event.id,
                            step=event.name or run.workflow_type,
                            role=value.role,
                            sent_by=sent[secret][0],
                            sent_as=sent[secret][1],
                        )


def _sent_credentials(state: ScenarioState) -> Iterator[tuple[str, str, str]]:
    for attempt in state.attempts.all:
        yield from ((attempt.call.name, "database login", one) for one in set(attempt.passwords))
    for call in list(state.recorder.outgoing):
        for where, secret in credentials_of(call) if call.kind == "http" else ():
            yield call.origin.attempt.call.name, where, secret


def names_a_credential(name: str) -> bool:
    """Whether a header or a query's parameter of this name holds one."""
    return bool(_IN_ENVELOPE.search(name)) and not _NO_CREDENTIAL.search(name)


def credentials_of(request: Outgoing) -> Iterator[tuple[str, str]]:
    """Each credential of an HTTP request, after the part that it is in."""
    if login := _LOGIN.match(request.url):
        yield "URL", unquote(_password_of(login[1]))
    for name, value in parse_qsl(request.url.partition("?")[2]):
        is_long_key = name == "key" and _API_KEY.fullmatch(value)
        if is_long_key or names_a_credential(name):
            yield "URL", value
    for name, header in request.headers:
        if name.lower() == "cookie":
            cookies = (cookie.strip().partition("=") for cookie in str(header).split(";"))
            yield from (("cookie", value) for key, _, value in cookies if _IN_COOKIE.search(key))
        elif names_a_credential(name):
            yield f"{name.lower()} header", _without_scheme(str(header))
    body = request.sent.head
    for name, value in _JSON_FIELD.findall(body) or parse_qsl(body):
        if _IN_BODY.search(name):
            yield "body", value


def credential_digests(call: Outgoing) -> tuple[tuple[str, str], ...]:
    """A digest of each thing that tells a service who is calling, after the part that it is in."""
    login = zip(("user name", "password"), call.login, strict=True)
    parts = [(part, text) for part, text in login if isinstance(text, str)]
    if call.kind == "http":
        parts += ((f"credential in the {where}", secret) for where, secret in credentials_of(call))
        parts += (("signing key", key_id) for key_id in _key_ids(call))
        parts += (
            (f"credential in the {name.lower()} header", _without_scheme(str(header)))
            for name, header in call.headers
            if _PERHAPS_IN_HEADER.search(name) and not _NO_CREDENTIAL.search(name)
        )
    return tuple(dict.fromkeys((part, _digest(text)) for part, text in parts if text))


def has_credential(digests: Set[str], text: str) -> bool:
    """Whether the text is, or holds, a credential with one of these digests."""
    words = (*_words_in(text), *re.findall(r"[\w.-]+", text)) if len(text) <= HEAD else ()
    return any(_digest(word) in digests for word in (text, _without_scheme(text), *words))


def _digest(credential: str) -> str:
    return digest_of(credential.rstrip("="))


def _key_ids(request: Outgoing) -> Iterator[str]:
    for name, header in request.headers:
        if name.lower() in ("authorization", "signature", "signature-input"):
            yield from _KEY_ID.findall(str(header))
    for name, value in parse_qsl(request.url.partition("?")[2]):
        if _NAMES_A_KEY_ID.search(name):
            yield value.partition("/")[0]


def _without_scheme(header: str) -> str:
    scheme, _, secret = header.rpartition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return _password_of(base64.b64decode(secret).decode())
    return secret


def _password_of(login: str) -> str:
    """Some services take their key as the user's name."""
    user, _, password = login.partition(":")
    return password or user


def _words_in(text: str) -> set[str]:
    return {text.rstrip("="), *(word for words in _WORDS for word in words.findall(text))}


def _is_among(secret: str, stored: bytes) -> bool:
    forms = secret, json.dumps(secret)[1:-1]
    return any(form.encode(errors="replace") in stored for form in forms)
