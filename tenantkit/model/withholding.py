"""What stands in for text that may be a credential."""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "…"
# The key is never saved, so a hash cannot be used to try passwords.
_KEY = secrets.token_bytes(32)
_STAND_IN = re.compile(r"(WITHHELD[0-9a-f]{12})")
_ADDRESS = re.compile(r"(?<=://)(?:[^/?#\s]*@)?([^/?#\s'\"<>]*)([/?#][^\s'\"<>]+)?")


def keyed_hash() -> hashlib.blake2b:
    """Equal data has an equal hash within one process, and no further."""
    return hashlib.blake2b(key=_KEY, digest_size=6)


def digest_of(text: str) -> str:
    """The keyed hash of a text."""
    digest = keyed_hash()
    digest.update(text.encode(errors="surrogatepass"))
    return digest.hexdigest()


def stand_in_for(credential: str) -> str:
    """What a saved history has in its place. It is valid in a URL, in JSON and as base64."""
    return f"WITHHELD{digest_of(credential)}"


def stands_for(saved: object, text: object) -> bool:
    """Whether a saved text is this one, but for the credentials that were withheld from it."""
    if not (isinstance(saved, str) and isinstance(text, str) and _STAND_IN.search(saved)):
        return False
    # One stand-in in place of another is a change, since each credential has its own.
    credential = rf"(?:(?!{_STAND_IN.pattern}).)+"
    parts = (
        f"(?:{part}|{credential})" if _STAND_IN.fullmatch(part) else re.escape(part)
        for part in _STAND_IN.split(saved)
    )
    return re.fullmatch("".join(parts), text) is not None


def with_urls_cut(text: str) -> str:
    """The text, with each URL in it cut down to its scheme, host and port."""
    return _ADDRESS.sub(lambda url: f"{url[1]}/{HIDDEN}" if url[2] else url[1], text)


def texts_in(data: Any) -> Iterator[str]:
    """The texts in plain data, without its keys."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from texts_in(item)


def substituted(data: Any, stand_ins: Mapping[str, str]) -> Any:
    """A copy of plain data, with a stand-in for each text that has one."""
    if isinstance(data, dict):
        return {key: substituted(item, stand_ins) for key, item in data.items()}
    if isinstance(data, list):
        return [substituted(item, stand_ins) for item in data]
    return stand_ins.get(data, data) if isinstance(data, str) else data
