"""Searching a stream of bytes and each of its decodings, in memory that does not grow with it."""

from __future__ import annotations

import binascii
import re
import string
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from urllib.parse import unquote_to_bytes

WINDOW = 256 * 1024
MOST_INFLATED = 1024**3
"""The bytes that one search decompresses before it gives up."""
_LAYERS = 3
_OVERLAP = 128
_BREAK = b"\xff"
_Decodings = Iterator[tuple[object, bytes]]


@dataclass
class Search:
    """What a stream and its decodings are searched for, and what has been found."""

    needles: Sequence[bytes]
    """In lower case."""
    found: dict[bytes, None] = field(default_factory=dict)
    inflated: int = 0

    @property
    def is_whole(self) -> bool:
        """Whether all that was compressed has been searched."""
        return self.inflated <= MOST_INFLATED


class Stream:
    """One reading of the data. What it can decode goes to further streams."""

    def __init__(self, search: Search, layers: int = _LAYERS) -> None:
        self.search, self._layers = search, layers
        self._tail = b""
        self._rest = dict.fromkeys(_ALPHABETS, b"")
        self._escape = b""
        self._inflating: list[_Inflater] = []
        self._decoded: dict[object, Stream] = {}

    def feed(self, data: bytes, *, is_last: bool = False) -> None:
        """Search the next part, of about a window's size."""
        text = self._tail + data
        # Without its zeros, UTF-16 reads as ASCII.
        folded = text.lower().replace(b"\0", b"")
        self.search.found |= {n: None for n in self.search.needles if n in folded}
        if self._layers:
            decoded = dict(self._unescaped(data, is_last))
            for alphabet in _ALPHABETS:
                decoded |= self._in_alphabet(alphabet, data, is_last)
            for name in (decoded | self._decoded) if is_last else decoded:
                if name not in self._decoded:
                    self._decoded[name] = Stream(self.search, self._layers - 1)
                self._decoded[name].feed(decoded.get(name, b""), is_last=is_last)
            self._inflate(text, is_last)
        self._tail = text[-_OVERLAP:]

    def _unescaped(self, data: bytes, is_last: bool) -> _Decodings:
        """Undo URL encoding, and the JSON escapes that break up base64."""
        is_new = "escapes" not in self._decoded
        data, self._escape = (self._tail if is_new else self._escape) + data, b""
        if is_new and not (_PERCENT.search(data) or _BACKSLASH.search(data)):
            return
        if not is_last and (cut := _CUT_ESCAPE.search(data[-2:])):
            data, self._escape = data[: -len(cut[0])], cut[0]
        data = data.replace(b"\\n", b"\n").replace(b"\\r", b"\r").replace(b"\\/", b"/")
        yield "escapes", unquote_to_bytes(data)

    def _in_alphabet(self, alphabet: _Alphabet, data: bytes, is_last: bool) -> _Decodings:
        text = self._rest[alphabet] + data.translate(alphabet.table, b"\r\n")
        closed, _, last = (text, b"", b"") if is_last else text.rpartition(b" ")
        # An open run is cut at a whole group, and enough is kept for it to be a run again.
        cut = max(len(last) - alphabet.shortest, 0) // alphabet.group * alphabet.group
        self._rest[alphabet] = last[cut:]
        runs = alphabet.runs(closed)
        # Other characters of the alphabet may stand before the data, so each offset is tried.
        for offset in range(alphabet.group) if runs or cut else ():
            parts = [*(run[offset:] for run in runs), last[offset : offset + cut]]
            yield (alphabet, offset), _BREAK.join(map(alphabet.decode, parts))

    def _inflate(self, text: bytes, is_last: bool) -> None:
        seen, view = len(self._tail), memoryview(text)
        begun = (
            (_Inflater(self.search, self._layers - 1, bits, skip), start)
            for start, bits, skip in _compressed_in(text, seen)
        )
        inflaters = chain(((one, seen) for one in self._inflating), begun)
        self._inflating = [one for one, start in inflaters if one.feed(view[start:], is_last)]


@dataclass(frozen=True, eq=False)
class _Alphabet:
    table: bytes
    """Turns each letter into its standard form, and any other byte into a space."""
    group: int
    shortest: int
    decode: Callable[[bytes], bytes]

    def runs(self, text: bytes) -> list[bytes]:
        # Most data has no long run, and this finds that out many times faster than a regex.
        if b"x" * self.shortest not in text.translate(_SHAPE):
            return []
        return re.findall(rb"[^ ]{%d,}" % self.shortest, text)


def _table(letters: str, standard: str) -> bytes:
    forms = dict(zip(letters, standard, strict=True))
    return "".join(forms.get(chr(byte), " ") for byte in range(256)).encode()


def _from_base64(run: bytes) -> bytes:
    return binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==")


def _from_hex(run: bytes) -> bytes:
    return binascii.a2b_hex(run[: len(run) // 2 * 2])


_SHAPE = b"x" * 32 + b" " + b"x" * 223
_BASE64 = string.ascii_letters + string.digits + "+/"
_ALPHABETS = (
    _Alphabet(_table(_BASE64 + "-_", _BASE64 + "+/"), 4, 14, _from_base64),
    _Alphabet(_table(string.hexdigits, string.hexdigits), 2, 20, _from_hex),
)
_PERCENT, _BACKSLASH = re.compile(rb"%[0-9a-fA-F]{2}"), re.compile(rb"\\[nr/]")
_CUT_ESCAPE = re.compile(rb"(?:%[0-9a-fA-F]?|\\)\Z")
_GZIP, _ZLIB = re.compile(rb"\x1f\x8b\x08"), re.compile(rb"x[\x01\x5e\x9c\xda]")
_ZIP_MEMBER = re.compile(rb"PK\x03\x04.{4}\x08\x00.{16}(.{4})", re.DOTALL)
_PIECE = 4096


def _compressed_in(text: bytes, seen: int) -> Iterator[tuple[int, int, int]]:
    """Where each new header starts, zlib's name for its format, and the bytes to pass over."""
    for header, bits in ((_GZIP, 16 + zlib.MAX_WBITS), (_ZLIB, zlib.MAX_WBITS)):
        yield from ((one.start(), bits, 0) for one in header.finditer(text) if one.end() > seen)
    for one in _ZIP_MEMBER.finditer(text):
        if one.end() > seen:
            yield one.end(), -zlib.MAX_WBITS, sum(struct.unpack("<HH", one[1]))


class _Inflater:
    def __init__(self, search: Search, layers: int, bits: int, skip: int) -> None:
        self.search, self._stream = search, Stream(search, layers)
        self._zlib, self._skip = zlib.decompressobj(bits), skip
        self._out, self._size = bytearray(), 0

    def feed(self, data: memoryview, is_last: bool) -> bool:
        """Whether more may follow. It goes in small pieces, since most headers are by chance."""
        data, self._skip = data[self._skip :], max(self._skip - len(data), 0)
        with suppress(zlib.error):
            for start in range(0, len(data), _PIECE):
                self._add(self._zlib.decompress(data[start : start + _PIECE]))
                if self._zlib.eof or not self.search.is_whole:
                    break
            else:
                if not is_last:
                    return True
        if self._size:
            self._stream.feed(bytes(self._out), is_last=True)
        return False

    def _add(self, inflated: bytes) -> None:
        self._size += len(inflated)
        self.search.inflated += len(inflated)
        self._out += inflated
        while len(self._out) >= WINDOW:
            self._stream.feed(bytes(self._out[:WINDOW]))
            del self._out[:WINDOW]
