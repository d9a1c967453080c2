"""The data of an outside call, held until it has been searched."""

from __future__ import annotations

from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.isolation.encodings import WINDOW, Stream
from tenantkit.model.withholding import keyed_hash

HEAD = 16 * 1024
"""The characters at the start of the data that outlast the search."""
_MOST_HELD = 128 * 1024 * 1024
_CHUNK_OVERHEAD = 64


class Backlog:
    """A scenario's data that waits to be searched.

    Searching takes time, in which a step could time out. So it is left for the scenario's end,
    unless too much has been sent.
    """

    def __init__(self) -> None:
        self.canaries = Canaries({})
        self.size = 0


class Sent:
    """A body, a file's contents, or a statement's parameters."""

    def __init__(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self.size = 0
        """In bytes, or in characters where it was given as text."""
        self.head = ""
        self._chunks: list[bytes | str] = []
        self._held = 0
        self._window = bytearray()
        self._hash = keyed_hash()
        self._stream: Stream | None = None

    def add(self, chunk: bytes | str) -> None:
        """Take the next part, without copying it."""
        if self.size < HEAD:
            start = chunk[: HEAD - self.size]
            self.head += start if isinstance(start, str) else start.decode(errors="replace")
        self.size += len(chunk)
        self._chunks.append(chunk)
        self._held += len(chunk) + _CHUNK_OVERHEAD
        self.backlog.size += len(chunk) + _CHUNK_OVERHEAD
        if self.backlog.size > _MOST_HELD and self._held > WINDOW:
            self._search_held()

    def text(self, most: int) -> str:
        """All of it, if that is still held and no longer than `most`. Otherwise its head."""
        whole = self.whole(most)
        return self.head if whole is None else whole.decode(errors="replace")

    def whole(self, most: int) -> bytes | None:
        """All of it, if that is still held and no longer than `most`."""
        if self.size > most or self._stream:
            return None
        chunks = (c.encode(errors="replace") if isinstance(c, str) else c for c in self._chunks)
        return b"".join(chunks)

    def searched(self) -> tuple[list[str], str, bool]:
        """The tenants whose canary it holds, its keyed hash, and whether the search was whole."""
        if self.size <= HEAD and not self._stream:
            return self._searched_at_once()
        stream = self._search_held()
        stream.feed(bytes(self._window), is_last=True)
        self._window.clear()
        search = stream.search
        return self.backlog.canaries.tenants_found(search), self._hash.hexdigest(), search.is_whole

    def _searched_at_once(self) -> tuple[list[str], str, bool]:
        """Small data is mostly what a payload or another call has held, and is searched once."""
        digest = keyed_hash()
        for part in self._chunks:
            digest.update(part.encode(errors="surrogatepass") if isinstance(part, str) else part)
        text = "".join(c if isinstance(c, str) else c.decode("latin-1") for c in self._chunks)
        tenants, is_whole = self.backlog.canaries.searched(text)
        return tenants, digest.hexdigest(), is_whole

    def _search_held(self) -> Stream:
        self._stream = stream = self._stream or Stream(self.backlog.canaries.search())
        chunks, self._chunks = self._chunks, []
        self.backlog.size, self._held = self.backlog.size - self._held, 0
        for part in (c[at : at + WINDOW] for c in chunks for at in range(0, len(c), WINDOW)):
            if isinstance(part, str):
                self._hash.update(part.encode(errors="surrogatepass"))
                self._window += part.encode("latin-1", "replace")
            else:
                self._hash.update(part)
                self._window += part
            if len(self._window) >= WINDOW:
                if stream.search.needles:
                    stream.feed(bytes(self._window))
                self._window.clear()
        return stream
