"""Calls that activities make outside Temporal, and their declared destinations."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Literal

from tenantkit.model.errors import did_you_mean
from tenantkit.model.history import Value
from tenantkit.model.refs import OfWorkflow, StepUse
from tenantkit.model.stored import Item, Scoping
from tenantkit.model.withholding import HIDDEN, digest_of

OutsideKind = Literal["http", "sql", "redis", "file", "connection"]
Write = Literal["", "adds", "replaces"]

_OTHER_SCHEMES = {"redis": ("redis", "rediss", "valkey", "valkeys", "tcp")}
_ORDINARY_NAME = re.compile(r"(?:(?:[a-z]{1,16}+|v\d\d?)(?![a-z\d])|[*._-])*+\d{0,3}")
_RANDOM_NAME = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)[^\W_]{20}")


@dataclass(frozen=True)
class Destination:
    """An endpoint, database or folder. Without a region, it may receive data from any region."""

    pattern: str
    """A glob for a host, a host and port, or a URL. A URL also matches the paths below it."""
    _: KW_ONLY
    region: str | None = None
    tenant: str | None = None
    """The tenant that owns it, such as the owner of a webhook."""
    shared: bool = False
    """Whether it may receive any tenant's data from any activity, like a shared outbox."""

    def matches(self, url: str) -> bool:
        """Whether a call to this URL goes here."""
        return _matches(self.pattern, url)

    def is_on(self, url: str) -> bool:
        """Whether it is on this URL's host and port, whatever the path."""
        if not address_of(url):
            return self.matches(url)
        return _is_host(address_of(url), self.pattern.rpartition("://")[2].partition("/")[0])

    @property
    def folder(self) -> str:
        """The path in its pattern. Empty if it is a whole host."""
        return self.pattern.rpartition("://")[2].partition("/")[2].rstrip("/")

    def shown(self) -> Destination:
        """As it may be printed, since a webhook's credential is a part of its path."""
        return self._shown

    @cached_property
    def _shown(self) -> Destination:
        scheme = self.pattern.rpartition("://")[0]
        if not (folder := self.folder) or HIDDEN in folder:
            return self
        names = (
            name
            if _is_safe(scheme, name)
            else HIDDEN + hashlib.sha256(name.encode()).hexdigest()[:8]
            for name in folder.split("/")
        )
        before, _, after = self.pattern.rpartition(folder)
        return replace(self, pattern=before + "/".join(names) + after)


@lru_cache(maxsize=4096)
def _matches(pattern: str, url: str) -> bool:
    scheme, separator, rest = pattern.rpartition("://")
    wanted, _, folder = rest.partition("/")
    host, path = address_of(url), url.partition("://")[2].partition("/")[2]
    folder = folder.rstrip("/")
    own = url.partition("://")[0]
    schemes = _OTHER_SCHEMES.get(own, (own,))
    return (
        (not separator or any(fnmatchcase(one, scheme.lower()) for one in schemes))
        and _is_host(host, wanted)
        and (not folder or fnmatchcase(path, folder) or fnmatchcase(path, f"{folder}/*"))
    )


def safe_url(url: str, matched: Sequence[Destination], is_id: Callable[[str], bool]) -> str:
    """Of an HTTP path, only the tenants' ids and what a destination's pattern shows anyway."""
    scheme, address = url.partition("://")[0], address_of(url)
    is_http = scheme.startswith(("http", "ws"))
    declared = {name for one in matched for name in one.shown().folder.split("/")}
    names = [
        name
        if not name or is_id(name) or (name in declared if is_http else _is_safe(scheme, name))
        else HIDDEN
        for name in url.partition("://")[2].split("/")[1:]
    ]
    return re.sub(f"(/{HIDDEN})+$", f"/{HIDDEN}", "/".join([f"{scheme}://{address}", *names]))


def without_random_names(path: str) -> str:
    """A path with a digest for each name that may be a credential."""
    names = path.split("/")
    return "/".join(name if _is_safe("file", name) else HIDDEN + digest_of(name) for name in names)


def _is_safe(scheme: str, name: str) -> bool:
    """A file or a database is named by people, unless its name looks random."""
    if scheme and not scheme.lower().startswith(("http", "ws", "*")):
        return not _RANDOM_NAME.search(name)
    return bool(_ORDINARY_NAME.fullmatch(name))


def address_of(url: str) -> str:
    """The `host:port` of a recorded destination. A file has none."""
    return url.partition("://")[2].partition("/")[0]


def _is_host(address: str, glob: str) -> bool:
    # An IPv6 address has brackets, which a glob would take for a set.
    glob = glob.lower().replace("[", "[[]")
    return fnmatchcase(address, glob) or fnmatchcase(address.rpartition(":")[0] or address, glob)


def matching(destinations: Iterable[Destination], call: OutsideCall) -> list[Destination]:
    """The destinations that match a call, longest pattern first."""
    if call.kind == "connection":
        found = [one for one in destinations if one.is_on(call.destination)]
    else:
        found = [
            one
            for one in destinations
            if one.matches(call.destination) or one.shown().pattern in call.matched
        ]
    return sorted(found, key=lambda one: -len(one.pattern))


def problems_of(
    destinations: Iterable[Destination], regions: Collection[str | None], ids: Collection[str]
) -> Iterator[str]:
    """Find mistakes in the declared destinations.

    A region that no tenant has is allowed, unless it looks like a typo: that would cause false
    violations.
    """
    known = [region for region in regions if region]
    claimed: dict[str, str] = {}
    for one in destinations:
        if not isinstance(one.pattern, str) or not one.pattern or "@" in one.pattern:
            yield "a destination needs a host or a URL with no credentials, such as 'api.shop.eu'"
            continue
        name = f"the destination {one.shown().pattern!r}"
        if one.pattern != one.pattern.strip():
            yield f"{name} begins or ends with a space"
        if one.tenant is not None and str(one.tenant) not in ids:
            yield f"{name} has unknown tenant {one.tenant!r}.{did_you_mean(str(one.tenant), ids)}"
        alike = [region for region in known if region.lower() == str(one.region).lower()]
        if alike and one.region not in known:
            yield f"{name} has the region {one.region!r}; did you mean {alike[0]!r}?"
        if one.region and claimed.setdefault(one.pattern, one.region) != one.region:
            yield f"{name} is in both {claimed[one.pattern]} and {one.region}"


@dataclass(frozen=True, kw_only=True)
class Sealing:
    """Declares that every argument, result and memo must go through the payload codec."""

    owner: Callable[[Mapping[str, str]], object] | None = None
    """Maps an encoded payload's metadata to the id of the tenant whose key encrypted it."""


@dataclass(frozen=True, kw_only=True)
class OutsideCall(OfWorkflow):
    """An HTTP request, SQL statement, Redis command, use of a file or other connection."""

    kind: OutsideKind
    destination: str
    """A URL with its port, and with `…` for each part of its path that may be a credential."""
    matched: tuple[str, ...] = ()
    """The patterns that its whole URL matched."""
    path: str = ""
    """A digest of its URL, without the query."""
    operation: str = ""
    """Such as `POST`, `INSERT payments` or `append`."""
    tenant: str | None = None
    """None for a shared workflow, and for a thread or task that is no one activity's."""
    namespace: str = ""
    workflow_id: str = ""
    run_id: str = ""
    step: str = ""
    step_id: str = ""
    attempt: int = 1
    number: int = 0
    """Its place among the attempt's calls, as `Fault.call` counts them. Zero if it has none."""
    time: datetime
    values: tuple[Value, ...] = ()
    """Each part that was sent: its size, a digest and its canaries."""
    is_read: bool = True
    """False if some or all of what was sent could not be searched."""
    unread_because: str = ""
    error: str | None = None
    write: Write = ""
    """Whether repeating the call would add to its effect or replace it. Empty for a read."""
    took_effect: bool = False
    key: str = ""
    """A digest of its idempotency key, if it has one."""
    digest: str = ""
    """A digest of what was sent, without headers and the idempotency key."""
    credentials: tuple[tuple[str, str], ...] = ()
    """Each part that says who is calling, such as `password`, with its digest."""
    read: tuple[Item, ...] = ()
    """What came back."""
    written: tuple[Item, ...] = ()
    """What it added or replaced, as far as the call shows."""
    changed: tuple[Item, ...] = ()
    """What it overwrote, as that was before."""
    deleted: tuple[Item, ...] = ()
    scoping: Scoping | None = None
    lines: tuple[str, ...] = field(default=(), compare=False)
    """The user's `file:line` that made the call, and then those that called it."""

    @property
    def use(self) -> StepUse:
        """The `Call.use` of the activity that made it."""
        return StepUse(self.run_id, self.step_id)


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """Where a history holds, unencrypted, a credential that an outside call sent."""

    run_id: str
    event_id: int
    step: str
    role: str
    sent_by: str
    """The activity that made the call."""
    sent_as: str
    """The part of the call, such as `authorization header`."""
