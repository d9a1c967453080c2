"""Objects behind URLs: S3's, and whatever else is PUT.

Listing a bucket would need its credentials, so what a store holds follows from the requests.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

from tenantkit.model.ownership import Ownership
from tenantkit.model.stored import Entry, Store, Unreadable
from tenantkit.runtime.observers.outside.credentials import credentials_of
from tenantkit.runtime.observers.outside.records import destination_of
from tenantkit.runtime.observers.stores.contents import MOST_KEPT, content_of, with_records
from tenantkit.runtime.state.outgoing import Outgoing

_SIGNED_FOR_S3 = re.compile(r"/s3/aws4_request|^AWS [^\s:]+:")
_BUCKET_IN_HOST = re.compile(r"(.+?)\.(s3[.-].*)")
_SETTINGS = {"acl", "tagging", "retention", "legal-hold", "uploads", "restore"}
_UNSEEN_CHANGES = {
    "lifecycle": "a bucket has lifecycle rules, whose deletions are not seen",
    "versioning": "a bucket keeps versions, which are not followed",
}
_ERASES = re.compile(r"(?i)delet|eras|purg|remov|offboard")


class _Address(NamedTuple):
    bucket: str
    key: str
    scope: str = ""
    """What else tells one object from another, where the server is not S3."""

    def entry(self, data: Any = None) -> Entry:
        return Entry(self.bucket, f"{self.key}/?{self.scope}" if self.scope else self.key, data)


@dataclass
class _Server:
    objects: dict[_Address, Any] = field(default_factory=dict)
    parts: dict[str, dict[int, Any]] = field(default_factory=dict)
    """Of each upload that is under way, by its id."""
    is_written: bool = False
    unknown_because: str = ""

    def put(self, request: Outgoing, address: _Address, data: Any) -> None:
        self.objects[address], self.is_written = data, True
        request.written, request.write = [address.entry(data)], "replaces"

    def entries(self) -> Iterator[Entry]:
        if self.unknown_because:
            raise Unreadable(self.unknown_because)
        return (address.entry(data) for address, data in list(self.objects.items()))


class Objects:
    """Follows a scenario's requests in order, and notes on each what it wrote and deleted."""

    def __init__(self, requests: Iterable[Outgoing], ownership: Ownership) -> None:
        self._ownership = ownership
        self._servers: dict[str, _Server] = {}
        for request in requests:
            if _has_succeeded(request) and request.operation != "GET":
                follow = self._follow_s3 if _is_for_s3(request) else self._follow_other
                follow(request, self._servers.setdefault(_site_of(request), _Server()))

    def stores(self) -> Iterator[Store]:
        """Each server that was given an object."""
        for url, server in self._servers.items():
            if server.is_written:
                yield Store(url, server.entries)

    def describe(self, request: Outgoing) -> None:
        """Say what came back. A response to anything but a GET is no object, and has no key."""
        request.store = _site_of(request)
        if not request.received.size:
            return
        is_get = request.operation == "GET" and _has_succeeded(request)
        address, data = self._address_of(request) if is_get else None, content_of(request.received)
        if address and _is_for_s3(request) and not address.key:
            keys = _keys_in(request.received.whole(MOST_KEPT), "Contents")
            request.read = [Entry(address.bucket, key) for key in keys] or [Entry("", None, data)]
        elif not request.read:
            entry = address.entry(data) if address else Entry("", None, data)
            request.read = with_records(entry, self._ownership)

    def _address_of(self, request: Outgoing) -> _Address:
        url = urlsplit(request.url)
        path = unquote(url.path).removeprefix("/")
        if _is_for_s3(request):
            bucket, _, key = path.partition("/")
            return (
                _Address("", path) if _BUCKET_IN_HOST.match(url.netloc) else _Address(bucket, key)
            )
        # One URL is another resource for each caller that the server can tell apart.
        callers = [secret for _, secret in credentials_of(request)]
        callers += (value for _, value in request.headers if self._ownership.named(value))
        return _Address("", path, "&".join(filter(None, [url.query, *sorted(callers)])))

    def _follow_other(self, request: Outgoing, server: _Server) -> None:
        if request.operation != "PUT" and not server.objects:
            return
        address, method = self._address_of(request), request.operation
        if method == "PUT":
            server.put(request, address, content_of(request.sent))
        elif method == "DELETE" and (gone := _at_or_below(address, server.objects)):
            request.deleted = [one.entry(server.objects.pop(one)) for one in gone]
        elif method == "DELETE" or _ERASES.search(address.key):
            server.unknown_because = f"it is not known what a {method} to it has deleted"

    def _follow_s3(self, request: Outgoing, server: _Server) -> None:
        address, method, query = self._address_of(request), request.operation, _query_of(request)
        if "delete" in query:
            asked = _keys_in(request.sent.whole(MOST_KEPT * 2), "Object")
            refused = _keys_in(request.received.whole(MOST_KEPT * 2), "Error")
            _delete(
                request, server, (_Address(address.bucket, k) for k in asked if k not in refused)
            )
        elif not address.key:
            for setting in _UNSEEN_CHANGES.keys() & query if method == "PUT" else ():
                server.unknown_because = _UNSEEN_CHANGES[setting]
        elif upload := query.get("uploadId"):
            if method == "PUT":
                number = int(query.get("partNumber", 0))
                server.parts.setdefault(upload, {})[number] = self._body_of(request, server)
            elif (parts := server.parts.pop(upload, None)) is not None and method == "POST":
                server.put(request, address, [parts[number] for number in sorted(parts)])
        elif method == "PUT" and _SETTINGS.isdisjoint(query):
            server.put(request, address, self._body_of(request, server))
        elif method == "DELETE" and _SETTINGS.isdisjoint(query):
            _delete(request, server, [address])

    def _body_of(self, request: Outgoing, server: _Server) -> Any:
        """A copy reads its source, though no data passes through the client."""
        source = _header(request, "x-amz-copy-source").partition("?")[0]
        if not source:
            return content_of(request.sent)
        bucket, _, key = unquote(source).removeprefix("/").partition("/")
        scheme, _, host = _site_of(request).partition("://")
        if named := _BUCKET_IN_HOST.match(host):
            server = self._servers.get(f"{scheme}://{bucket}.{named[2]}", _Server())
        address = _Address("" if named else bucket, key)
        request.read = [address.entry(server.objects.get(address))]
        return request.read[0].data


def _delete(request: Outgoing, server: _Server, addresses: Iterable[_Address]) -> None:
    request.deleted = [one.entry(server.objects.pop(one, None)) for one in addresses]
    request.write = "replaces"


def _at_or_below(address: _Address, held: dict[_Address, Any]) -> list[_Address]:
    if address in held:
        return [address]
    folder = f"{address.key.rstrip('/')}/"
    below = [one for one in held if one.key == address.key or one.key.startswith(folder)]
    # With a query or a credential, it may mean only some of them.
    return below if not address.scope or len({one.scope for one in below}) == 1 else []


def _has_succeeded(request: Outgoing) -> bool:
    return not request.is_superseded and 200 <= (request.status or 0) < 300


def _site_of(request: Outgoing) -> str:
    return "/".join(destination_of(request).split("/")[:3])


def _query_of(request: Outgoing) -> dict[str, str]:
    return dict(parse_qsl(request.url.partition("?")[2], keep_blank_values=True))


def _header(request: Outgoing, wanted: str) -> str:
    return next((str(value) for name, value in request.headers if name.lower() == wanted), "")


def _is_for_s3(request: Outgoing) -> bool:
    """By its signature, which a presigned URL has in its query, or else by its client."""
    query = _query_of(request)
    signature = _header(request, "authorization") or query.get("X-Amz-Credential", "")
    is_unsigned = not signature and _header(request, "user-agent").startswith("Boto")
    return is_unsigned or "AWSAccessKeyId" in query or bool(_SIGNED_FOR_S3.search(signature))


def _keys_in(document: bytes | None, element: str) -> list[str]:
    try:
        root = ElementTree.fromstring(document or b"")
    except ElementTree.ParseError:
        return []
    return [key.text or "" for key in root.iterfind(f"{{*}}{element}/{{*}}Key")]
