"""Errors quote what was sent: a URL, a statement's parameters, a header that was refused.

Not all that they quote has been seen, so a word that looks random is hidden too.
"""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote_plus

from tenantkit.model.withholding import with_urls_cut
from tenantkit.runtime.state.outgoing import SEPARATOR, Outgoing

HIDDEN = "[hidden]"
# Anything shorter would be found in other text by chance.
_SHORTEST = 6
_WORD = re.compile(rf"[\w-]{{{_SHORTEST},}}")
_ORDINARY = re.compile(r"(?:(?:[A-Z]?[a-z]{2,20}+|[A-Z]{2,20}+)(?![a-z])|[ _-])++")
_VALUE = re.compile(r"""'((?:[^']|'')*+)'|"[^"]*+":|"((?:[^"\\]|\\.)*+)"|=([^&\s'"]++)""")
_URL = re.compile(r"[^/]*//(?:([^/@]*)@)?([^/?#]*)([^?#]*)(.*)", re.DOTALL)
_LONG_WORD = re.compile(r"[A-Za-z\d]{16,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_OPENS_A_VALUE = ("'", '"', "=", "(")


class Quotes:
    """Hides, in an error's text, what the scenario's activities sent or logged."""

    def __init__(
        self,
        calls: Iterable[Outgoing],
        logged: Iterable[str],
        public: Callable[[], str],
        lost: Callable[[str, str], list[str]],
    ) -> None:
        self._calls, self._public, self._lost = calls, cache(public), lost
        self._logged = logged
        self._pieces: set[str] = set()
        self._lengths: Mapping[str, list[int]] | None = None
        self._known: dict[str, str] = {}

    def __call__(self, data: Any) -> Any:
        """A copy of plain data without them. Its canaries stay."""
        if isinstance(data, dict):
            return {self(key): self(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self(item) for item in data]
        if not isinstance(data, str):
            return data
        if data not in self._known:
            shown = _LONG_WORD.sub(self._unless_random, "".join(self._parts(with_urls_cut(data))))
            self._known[data] = " ".join(
                [shown, *(self._lost(data, shown) if shown != data else ())]
            )
        return self._known[data]

    def _unless_random(self, match: re.Match[str]) -> str:
        """A token changes between cases and digits much more often than a name does."""
        word = match[0]
        is_random = len(_SYLLABLE.findall(word)) * 4 > len(word) and not _ORDINARY.fullmatch(word)
        return HIDDEN if is_random and word not in self._public() else word

    def _parts(self, text: str) -> Iterator[str]:
        lengths, done = self._index(), 0
        for at in range(len(text) if lengths else 0):
            for length in lengths.get(text[at : at + _SHORTEST], ()) if at >= done else ():
                if self._is_quoted(text[at : at + length], text[at - 1 : at]):
                    yield text[done:at] + HIDDEN
                    done = at + length
                    break
        yield text[done:]

    def _is_quoted(self, piece: str, before: str) -> bool:
        """A word such as `declined` is also prose, unless it stands as a value."""
        is_value = piece in self._pieces and (
            before in _OPENS_A_VALUE or not _ORDINARY.fullmatch(piece)
        )
        return is_value and piece not in self._public()

    def _index(self) -> Mapping[str, list[int]]:
        if self._lengths is None:
            pieces = [piece for call in self._calls for piece in _pieces_of(call)]
            pieces += _unusual_words(self._logged)
            self._pieces = {piece for piece in pieces if len(piece) >= _SHORTEST}
            lengths: dict[str, set[int]] = {}
            for piece in self._pieces:
                lengths.setdefault(piece[:_SHORTEST], set()).add(len(piece))
            self._lengths = {start: sorted(found)[::-1] for start, found in lengths.items()}
        return self._lengths


def _pieces_of(call: Outgoing) -> Iterator[str]:
    """Each whole value, and each word of the rest that is not an ordinary one."""
    url = _URL.match(call.url) if call.kind == "http" else None
    login, host, path, query = url.groups("") if url else ("", "", "", "")
    headers = [str(value) for _, value in call.headers if value != host]
    texts = [query, call.statement, call.sent.head]
    values = [*login.split(":"), path, path + query, *headers]
    values += (header.rpartition(" ")[2] for header in headers)
    values += (part for header in headers for part in _basic_login(header))
    values += call.sent.head.split(SEPARATOR) if SEPARATOR in call.sent.head else ()
    values += ("".join(value) for text in texts for value in _VALUE.findall(text))
    for value in values:
        yield from {value, unquote_plus(value), repr(value)[1:-1]}
    yield from _unusual_words([path, *headers, *texts])


def _unusual_words(texts: Iterable[str]) -> Iterator[str]:
    return (word for text in texts for word in _WORD.findall(text) if not _ORDINARY.fullmatch(word))


def _basic_login(header: str) -> list[str]:
    scheme, _, encoded = header.partition(" ")
    with contextlib.suppress(ValueError):
        return base64.b64decode(encoded).decode().split(":", 1) if scheme == "Basic" else []
    return []
