"""Keeping credentials out of traces: by the names that they go under, and then by value."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

HIDDEN = "[hidden]"
_WORDS = (
    r"authorization|cookie|passw(?:or)?d|passphrase|secret|credential|signature|token(?!s|iz)"
    r"|(?:api|access|private|subscription|signing|auth)[-_ ]?key"
)
_NAME = re.compile(rf"{_WORDS}|^(?:pwd|auth|jwt)$", re.IGNORECASE)
# In a body these are ordinary words.
_HEADER_OR_QUERY = re.compile(
    r"auth|session|^(?:key|sig|code)$|(?<!idempotency)-key$", re.IGNORECASE
)
_IN_TEXT = re.compile(
    rf"((?:{_WORDS}|[?&](?:key|sig|code)(?==))[\w-]{{0,40}}\\?[\"']?(?:\s?[:=]\s?|\r\n\r\n|>)"
    r"|\b(?:bearer|basic) (?=\S{8}))"
    r"(?:\\?\"[^\"]*\"?|'[^']*'?|(?:bearer |basic )?[^\s&,;<]+)"
    r"|(://)[^/@\s]+(?=@)"
    r"|(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]+",
    re.IGNORECASE,
)
# That pattern is slow, and matches only text that holds one of these.
_SIGNS = (
    "auth",
    "cookie",
    "pass",
    "secret",
    "credential",
    "sig",
    "token",
    "key",
    "code=",
    "bearer",
    "basic",
    "@",
)
# A shorter value would be found in other text by chance.
_TELLING_LENGTH = 8


def names_a_secret(text: str) -> bool:
    """Whether a field's name, or a statement, speaks of a credential."""
    return bool(_NAME.search(text))


def is_secret_header(name: str) -> bool:
    """Whether a header, or a parameter of a query, holds a credential."""
    return names_a_secret(name) or bool(_HEADER_OR_QUERY.search(name))


def secrets_in(url: str, headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A request's credentials, so that they can be hidden wherever else they turn up."""
    parts = urlsplit(url)
    pairs = (*headers, *parse_qsl(parts.query), ("password", parts.password or ""))
    values = (str(value).rpartition(" ")[2] for name, value in pairs if is_secret_header(name))
    return (value for value in values if len(value) >= _TELLING_LENGTH)


class Scrubber:
    """Hides the credentials in plain data."""

    def __init__(self, known: Iterable[str]) -> None:
        self.known = sorted({*known}, key=len, reverse=True)

    def __call__(self, data: Any) -> Any:
        """A copy without them."""
        if isinstance(data, dict):
            return {
                key: HIDDEN if item and names_a_secret(key) else self(item)
                for key, item in data.items()
            }
        if isinstance(data, list):
            return [self(item) for item in data]
        if not isinstance(data, str):
            return data
        for secret in self.known:
            data = data.replace(secret, HIDDEN)
        if not any(map(data.lower().__contains__, _SIGNS)):
            return data
        return _IN_TEXT.sub(lambda match: (match[1] or match[2] or match[3]) + HIDDEN, data)
