"""Telling from a record's own fields or key which tenant it belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tenantkit.model.policy import Policy
from tenantkit.model.stored import Basis
from tenantkit.model.withholding import HIDDEN

_OBVIOUS = ("tenant", "tenantid", "tenantname", "tenantslug", "tenantkey")
# Any record has these, whoever owns it.
_GENERIC = ("", "id", "name", "key", "slug", "code", "uuid", "value")
_IN_A_SCHEMA = re.compile(r"([\w-]+)\.\w+")
_BEFORE_A_SHORT_ID = r"(?:tenant|org|workspace)s?(?:[_-]?id)?[\W_]"


class Ownership:
    """Reads owners by a policy's locators and ids."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._columns = {column.lower() for column in policy.tenant_columns}
        specs = (spec for spec in policy.tenant_of if isinstance(spec, str))
        self._fields = {*_OBVIOUS, *map(_field_of, specs)} - {*_GENERIC}
        everyone = (one for t in policy.tenants for one in (t, *t.ancestors))
        ids = sorted({i for t in everyone for i in t.all_ids}, key=lambda i: -len(i))
        short = [i for i in ids if not is_telling(i)]
        self._in_key = re.compile(
            rf"(?<![^\W_])(?:({_any_of(i for i in ids if i not in short)})"
            rf"|(?i:{_BEFORE_A_SHORT_ID})({_any_of(short)}))(?![^\W_])"
        )

    def named(self, any_id: object) -> str | None:
        """The name of the tenant, or the organisation, that has this id."""
        if any_id is None or isinstance(any_id, bool | float | list | dict):
            return None
        found = self._policy.tenant_or_organisation(any_id)
        return found.name if found else None

    def basis_of(self, field: str, collection: str = "") -> Basis:
        """Whether a field is declared to hold the tenant, is only named so, or neither."""
        table = collection.rpartition(".")[2]
        if self._columns & {field.lower(), f"{table}.{field}".lower()}:
            return "column"
        return "field" if _bare(field) in self._fields else ""

    def of_fields(
        self, fields: Mapping[str, Any], collection: str = ""
    ) -> tuple[str | None, Basis]:
        """A record's owner. One whose fields name several unrelated tenants has none."""
        found = [(self.basis_of(name, collection), value) for name, value in fields.items()]
        for basis in ("column", "field"):
            if values := [value for kind, value in found if kind == basis]:
                owner = self._lowest(map(self.named, values))
                return (owner, basis) if owner else (None, "")
        schema = _IN_A_SCHEMA.fullmatch(collection)
        owner = self.of_key(schema[1]) if schema else None
        return (owner, "key") if owner else (None, "")

    def of_key(self, key: str) -> str | None:
        """The tenant whose id is a whole word of a key or a path."""
        return self._lowest(self.named(m[1] or m[2]) for m in self._in_key.finditer(key))

    def shown(self, key: str) -> str:
        """A key, with all but tenants' ids left out."""
        parts = enumerate(self._in_key.split(key))
        return "".join(part if at % 3 else HIDDEN for at, part in parts if part)

    def _lowest(self, names: Iterable[str | None]) -> str | None:
        named = set(filter(None, names))
        return next((name for name in named if named <= self._policy.lineage(name)), None)


def is_telling(any_id: str) -> bool:
    """A number, or a very short word, is in many a key or text by chance."""
    return len(any_id) >= 3 and not any_id.isdecimal()


def _any_of(ids: Iterable[str]) -> str:
    return "|".join(map(re.escape, ids)) or "(?!)"


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _field_of(spec: str) -> str:
    """`input:0.org.id` is likely to be stored as `org_id`."""
    kind, _, address = spec.partition(":")
    if kind in ("workflow-id", "column"):
        return ""
    words = [_bare(word) for word in address.split(".") if not word.isdecimal()] or [""]
    return "".join(words[-2:]) if words[-1] in _GENERIC else words[-1]
