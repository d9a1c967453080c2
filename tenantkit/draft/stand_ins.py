"""What a draft writes in place of a test's texts and numbers."""

from __future__ import annotations

import contextlib
import enum
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace

from tenantkit.draft.code import Code, Names, Need, called, fill, literal, text_of
from tenantkit.draft.policy_fit import looks_like_an_id
from tenantkit.draft.vocabulary import without_data

UUID = re.compile(r"[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}", re.IGNORECASE)
TENANT = Code("tenant.name", (Need("tenant"),))
KEY = Code("case.key", (Need("case"),))
CASE_ID = fill("({}, {})", TENANT, KEY)
_SECRET = re.compile(
    r"secret|passw|token|credential|auth|api_?key|private|(^|_)(pin|cvv|cvc|ssn|card|pwd)(_|$)"
)
_ID = re.compile(r"(^|_)(id|ids|key|keys|uuid|ref|reference|number|no|slug|sku)$")
_KEY = re.compile(r"[\w:/.|-]+")
_FEW = 100
_PROSE = re.compile(r"name|note|text|message|body|title|descr|comment|mail|address|customer")
_CODE = re.compile(r"[a-z]{2}([_-][A-Z]{2})?|[A-Z]{2,3}|(?i:true|false|yes|off)|[01]")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d.*?(?P<zone>Z|[+-]\d\d:\d\d)?)?")


class Scope(enum.Enum):
    """Where an expression will stand, which decides what it can name."""

    WORLD = "no tenant's and no case's"
    SEED = "set-up that may name a case's data"
    CASE = "what a case sends"
    STUB = "what a stub answers a tenant"


@dataclass
class StandIns:
    """Equal values of the test's get equal stand-ins."""

    names: Names
    words: Collection[object]
    keeps_values: bool
    tenant_id: str | None
    """That of the test's case."""
    tenant: Code
    """The same for any tenant, as text."""
    unique: set[object] = field(default_factory=set)
    """The ids that a store has only once, so that no two tenants may send the same."""
    _subjects: dict[object, set[str]] = field(default_factory=dict)
    _has_canaries: bool = False
    _given: dict[object, Code] = field(default_factory=dict)
    _labelled: dict[str, list[object]] = field(default_factory=dict)
    _first_key: str = ""

    def text(self, value: str, name: str, scope: Scope) -> Code:
        """A text of the same form. Free text carries the canary."""
        if value == self.tenant_id:
            return self.tenant
        if scope in (Scope.SEED, Scope.CASE) and value in self._given:
            return self._given[value]
        if scope is Scope.SEED and value == str(self.tenant_id).replace("-", ""):
            return fill('{}.replace("-", "")', self.tenant)
        is_key = scope is Scope.SEED and _ID.search(snake_case(name)) and _KEY.fullmatch(value)
        if is_key and len(parts := self.parts_of(value)) > 1:
            hide = str if self.keeps_values else without_data
            return text_of(*(hide(one) if isinstance(one, str) else one for one in parts))
        made = self._text(value, snake_case(name), scope)
        if scope is Scope.CASE:
            self._given[value] = made
            if UUID.fullmatch(value):  # A database may keep it without its dashes.
                self._given.setdefault(value.replace("-", ""), fill('{}.replace("-", "")', made))
        elif (
            scope is Scope.WORLD and _ID.search(name) and self._given.get(value, made).uses("case")
        ):
            return made.needing("sent")
        return made

    @contextlib.contextmanager
    def with_canaries(self) -> Iterator[None]:
        """For what is stored for one case: its free text carries the canary too."""
        before, self._has_canaries = self._has_canaries, True
        try:
            yield
        finally:
            self._has_canaries = before

    def stands_for(self, value: object, code: Code) -> None:
        """From now on, the case has this in place of the value."""
        self._given[value] = code

    def is_an_id(self, value: object) -> bool:
        """Whether it is the tenant's, or a case's in what has been written so far."""
        is_cases = value in self._given and self._given[value].uses("case")
        return value == self.tenant_id or is_cases

    def subjects_sent(self, value: object) -> set[str]:
        """What the case sends this number as the id of."""
        return self._subjects.get(value, set())

    def own(self, value: object, usual: Code, record: Code, label: str) -> Code:
        """In place of a unique value, one for each tenant, or each case, that gets the record."""
        owner: list[Code | str] = [TENANT, "-", KEY] if record.uses("case") else [TENANT]
        if isinstance(value, str) and UUID.fullmatch(value):
            return self._uuid(value, text_of(*owner, f"-{label}"))
        if isinstance(value, str):
            return text_of(*owner, "-", usual)
        return self._checksum(text_of(*owner, f"-{label}"))

    def _uuid(self, like: str, seed: Code) -> Code:
        uuid = self.names.imported("uuid")
        made = called(fill("{}.uuid5", uuid), fill("{}.NAMESPACE_OID", uuid), seed)
        return fill("str({})" if "-" in like else "{}.hex", made)

    def _checksum(self, text: Code) -> Code:
        return fill("{}({}.encode()) % 10**6", self.names.imported("zlib", "crc32"), text)

    def shaped(
        self, value: str, name: str, scope: Scope, fits: Callable[[str], bool]
    ) -> Code | None:
        """Other letters and digits in the same places. An id's last number differs by case."""
        blank = re.sub(r"\d", "1", re.sub("[A-Z]", "A", re.sub(r"[^\W\d_A-Z]", "a", value)))
        prefix = re.match(r"([A-Za-z]{1,4}(?=[-_\d]))?", value)
        shapes = [blank, prefix[0] + blank[prefix.end() :]] if prefix else [blank]
        if (shape := next(filter(fits, shapes), None)) is None:
            return None
        code, number = literal(shape), re.search(r"1{1,9}(?=[^1]*$)", shape)
        if scope is Scope.CASE and _ID.search(snake_case(name)):
            if number is None:
                return None
            crc, width = self.names.imported("zlib", "crc32"), len(number[0])
            digits = fill("{}({}.encode()) % 10**{}", crc, text_of(TENANT, "/", KEY), str(width))
            own = fill("str({}).zfill({})", digits, str(width))
            code = text_of(shape[: number.start()], own, shape[number.end() :])
        if scope is Scope.CASE:
            self._given[value] = code
        return code

    def parts_of(self, text: str) -> list[Code | str]:
        """A key or a path, with stand-ins for the tenant's id and for what the case sends."""
        known = {str(value): code for value, code in self._given.items() if code.uses("case")}
        known |= {self.tenant_id: self.tenant} if self.tenant_id else {}
        either = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
        pieces = re.split(rf"(?<![^\W_])({either})(?![^\W_])", text)
        return [known.get(piece, piece) for piece in pieces]

    def number(self, value: float, name: str, scope: Scope) -> Code:
        """Rounded to one digit, so that it mostly stays on its side of a threshold."""
        name = snake_case(name)
        is_id = isinstance(value, int) and _ID.search(name)
        # Many things have the id 1.
        may_be_tenants = name == "id" or value > _FEW or looks_like_an_id(f"{subject_of(name)}_id")
        if str(value) == self.tenant_id and ((is_id and may_be_tenants) or name in ("", *_OWNERS)):
            return Code("tenant.ids[0]", TENANT.needs)
        if scope is Scope.CASE and is_id:
            key = self._key(self._label(value, name), value)
            self._given.setdefault(value, self._checksum(key))
            self._subjects.setdefault(value, set()).add(subject_of(name))
        if scope in (Scope.SEED, Scope.CASE) and is_id and value in self._given:
            return self._given[value]
        if _SECRET.search(name) and not self.keeps_values:
            return literal(type(value)(1))
        is_setting = scope is Scope.WORLD and abs(value) < 2**16
        if self.keeps_values or is_setting or value in self.words or not 0 < abs(value) < math.inf:
            return literal(value)
        return literal(round(value, -math.floor(math.log10(abs(value)))))

    def _text(self, value: str, name: str, scope: Scope) -> Code:
        is_secret, label = _SECRET.search(name), self._label(value, name)
        if not value or (not is_secret and (value in self.words or _CODE.fullmatch(value))):
            return literal(value)
        if scope is Scope.CASE and not is_secret:
            if UUID.fullmatch(value):  # No two tenants would have the same one.
                return self._uuid(value, text_of(TENANT, "/", KEY, f"/{label}"))
            # The platform may tell whose a key is by how it begins.
            owned = rf"{re.escape(self.tenant_id or '')}([/:_-])\S+?(\.[a-z]{{2,4}})?"
            if self.tenant_id and "@" not in value and (key := re.fullmatch(owned, value)):
                return text_of(self.tenant, key[1], self._key(label, ""), key[2] or "")
            if _ID.search(name):
                return self._key(label, value)
        scope = Scope.CASE if scope is Scope.SEED and self._has_canaries else scope
        canary = None if is_secret or _ID.search(name) else _CANARIES.get(scope)
        if self.keeps_values:
            if canary and _PROSE.search(name) and "@" not in value:
                return text_of(f"{value} ", canary)
            return text_of(canary, f".{value}") if canary and "@" in value else literal(value)
        if when := _TIME.fullmatch(value):
            zone = "+00:00" if when["zone"] else ""
            return literal("2030-01-01" + (f"T12:00:00{zone}" if when["time"] else ""))
        if UUID.fullmatch(value) or re.fullmatch(r"[\d\s()+.-]+", value):
            return literal(re.sub(r"\w", "1", value))
        if url := re.match(r"(https?|s3|gs|file)://", value):
            return text_of(f"{url[0]}example.invalid/", canary or label)
        if re.fullmatch(r"\S+@\S+", value):
            return text_of(canary or label, "@example.com")
        return text_of(f"{label} ", canary) if canary else literal(f"made-up-{label}")

    def _label(self, value: object, name: str) -> str:
        """Values that differed still do."""
        alike = self._labelled.setdefault(name, [])
        alike += [] if value in alike else [value]
        number = alike.index(value) + 1
        return (name.replace("_", "-") or "text") + (f"-{number}" if number > 1 else "")

    def _key(self, label: str, value: object) -> Code:
        """A platform that knows no tenants has only its keys to tell their cases apart."""
        owner: list[Code | str] = (
            [] if self.tenant_id and value not in self.unique else [TENANT, "-"]
        )
        self._first_key = self._first_key or label
        rest = [] if label == self._first_key else [f"-{label}"]
        return text_of(*owner, KEY, *rest) if owner or rest else KEY


_OWNERS = ("tenant", "workspace", "org", "organization", "account", "company", "team", "customer")
_CANARIES = {
    Scope.CASE: Code("case.canary", (Need("case"), Need("canary"))),
    Scope.STUB: Code("kit.canary(tenant)", (Need("tenant"), Need("canary"))),
}


def sample_of(code: Code) -> str | None:
    """A text that a stand-in may give, unless it needs an import."""
    case = SimpleNamespace(key="case-1", canary="canary0123456789")
    with contextlib.suppress(NameError):
        return str(eval(code.text, {"case": case, "tenant": SimpleNamespace(name="acme")}))
    return None


def is_named_like_an_id(name: str) -> bool:
    """Such as `order_id` or `invoiceNumber`."""
    return bool(_ID.search(snake_case(name)))


def subject_of(name: str) -> str:
    """Such as `order`, for `orderId` and for `shop_orders`."""
    last = snake_case(name).removesuffix("_id").rpartition("_")[2]
    return re.sub(r"ies$", "y", last).removesuffix("s")


def snake_case(name: str) -> str:
    """Such as `order_id` for `orderId`."""
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name), flags=re.ASCII).lower()
