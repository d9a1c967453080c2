"""Decoding base64, hex, URL encoding and compression, so that canaries can be found."""

from __future__ import annotations

import binascii
import contextlib
import re
import zlib
from collections.abc import Iterator
from urllib.parse import unquote

_LAYERS = 3
_MOST_INFLATED = 8 * 1024 * 1024
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{14,}(?:\r?\n[A-Za-z0-9+/_-]+)*")
_HEX = re.compile(r"[0-9a-fA-F]{20,}")
_COMPRESSED = re.compile("\x1f\x8b\x08|^x[\x01\x5e\x9c\xda]")
_STANDARD_ALPHABET = str.maketrans("-_", "+/", "\r\n")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def readings(text: str, layers: int = _LAYERS) -> Iterator[str]:
    """The text, and each way of decoding a part of it. Bytes are Latin-1 text."""
    yield text
    for decoded in _decodings(text) if layers else ():
        yield from readings(decoded, layers - 1)


def _decodings(text: str) -> Iterator[str]:
    if "%" in text and (unquoted := unquote(text, "latin-1")) != text:
        yield unquoted
    # Other characters of the same alphabet may stand before the data, so each offset is tried.
    for run in _BASE64.findall(text):
        run = run.translate(_STANDARD_ALPHABET)
        for rest in (run[offset:] for offset in range(4)):
            whole = rest[:-1] if len(rest) % 4 == 1 else rest
            yield binascii.a2b_base64(whole + "==").decode("latin-1")
    for run in _HEX.findall(text):
        for rest in (run, run[1:]):
            yield bytes.fromhex(rest[: len(rest) // 2 * 2]).decode("latin-1")
    for start in _COMPRESSED.finditer(text):
        with contextlib.suppress(zlib.error):
            data = text[start.start() :].encode("latin-1", "replace")
            inflated = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(data, _MOST_INFLATED)
            yield inflated.decode("latin-1")
