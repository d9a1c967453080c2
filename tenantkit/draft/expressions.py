"""An expression that makes again one of a test's objects."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import enum
import inspect
import json
import os
import re
import sqlite3
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from unittest import mock

from google.protobuf.message import Message
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.worker.workflow_sandbox import SandboxRestrictions

from tenantkit.draft.calls import Made, changed_arguments, is_default, is_test_file
from tenantkit.draft.code import (
    FOLDER,
    Code,
    Need,
    attribute,
    called,
    can_import,
    fill,
    homes_of,
    is_name,
    listing,
    literal,
    text_of,
    unknown,
)
from tenantkit.draft.fixtures import Fixtures
from tenantkit.draft.mocks import mock_like, patched_names
from tenantkit.draft.new_ids import NewIds
from tenantkit.draft.policy_fit import has_fields
from tenantkit.draft.stand_ins import (
    Scope,
    StandIns,
    sample_of,
    snake_case,
)
from tenantkit.runtime.state.variables import is_project_module
from tenantkit.sdk.sandbox import restrictions_as_code
from tenantkit.sdk.source_lines import is_projects, project_modules

CLIENT = Code("client", (Need("client"),))
_BRACKETS = {list: "[]", tuple: "()", set: "{}", frozenset: "{}"}
# These hold nothing that should outlive a crash.
_PLUMBING = ("temporalio.", "concurrent.")
_SETUP = (Scope.WORLD, Scope.SEED)
LAZY = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Expressions:
    """Data is written out. Anything else is imported, or made by the call that the test used."""

    def __init__(
        self,
        calls: Sequence[Made],
        fixtures: Fixtures,
        stand_ins: StandIns,
        known: Mapping[str, Code],
    ) -> None:
        """`known` has the texts that are names, such as those of task queues."""
        self._calls, self._fixtures, self._stand_ins = calls, fixtures, stand_ins
        self._names, self._known = stand_ins.names, known
        self._kept: dict[int, Code] = {}
        self._open: set[int] = set()
        self._lasting: set[int] = set()
        self._sent: set[int] = set()
        self._written: dict[Made, Code] = {}
        self.new_ids = NewIds(stand_ins, self.call)
        self.tenant_checks: list[Callable[[str], bool]] = []
        """Whether each model that holds a tenant's id would take a text for it."""
        self._temporary = dict(_temporary(calls, fixtures.values.get("tmp_path")))
        files = project_modules()
        modules = [*sorted(files, key=lambda one: (not is_test_file(files[one]), -len(one)))]
        modules += sorted((n for n in sys.modules if n.startswith("temporalio.")), key=len)[::-1]
        patched = set(patched_names(calls))
        # The last module to have an object is the one to import it from.
        self._globals = {
            id(value): (module, name)
            for module in modules
            for name, value in list(vars(sys.modules[module]).items())
            if is_name(name) and not name.startswith("__") and (name, id(value)) not in patched
        }

    def outlast_workers(self, values: Iterable[object]) -> None:
        """These are made in `world`, even if only a worker is given them."""
        self._lasting.update(map(id, values))

    def has(self, value: object) -> bool:
        """Whether the draft has this very object already, or can import it."""
        is_given = any(value is one for one in self._fixtures.values.values())
        return is_given or id(value) in self._kept or id(value) in self._globals

    def follows_the_case(self, made: Made) -> bool:
        """Whether the draft's call gets the tenant or the case that the draft has."""
        return self._written[made].uses("tenant", "case") or made in self.new_ids.results

    def of(self, value: Any, name: str, scope: Scope, *, on_worker: bool = False) -> Code:
        """`name` is its field's or its parameter's. What is `on_worker` dies in a crash."""
        if value is None or isinstance(value, bool):
            return literal(value)
        if inspect.isfunction(value) and isinstance(vars(value).get("mock"), mock.Mock):
            value = vars(value)["mock"]  # `autospec` wraps it in a function.
        if isinstance(value, Client):
            return CLIENT
        if isinstance(value, SandboxRestrictions):
            kind = self._names.imported("temporalio.worker.workflow_sandbox", "SandboxRestrictions")
            return fill("{}.{}", kind, restrictions_as_code(value))
        if id(value) in self._kept:
            return self._kept[id(value)]
        gap = unknown(f"the {type(value).__name__} for `{name}`")
        if id(value) in self._open:
            return gap
        self._open.add(id(value))
        self._sent.update([id(value)] if scope is Scope.CASE else [])
        is_seeded = scope is Scope.SEED and (id(value) in self._sent or not self.has(value))
        is_data = scope not in _SETUP or is_seeded
        try:
            return (
                (self.new_ids.giving(value, name) if scope in (Scope.CASE, Scope.SEED) else None)
                or self._scalar(value, name, scope)
                or self._definition(value)
                or (self._data(value, name, scope) if is_data else None)
                or self._object(value, name, on_worker)
                or self._data(value, name, scope)
                or gap
            )
        finally:
            self._open.discard(id(value))

    def made(self, value: object, scope: Scope) -> Iterator[Code]:
        """The calls of the test's that gave this value, or something that holds it."""
        for made in self._calls:
            is_passed_on = made.code.co_name != "__init__" and any(
                value is given for given in made.arguments.values()
            )
            if made.result is value and not (is_passed_on or made.role):
                yield from filter(None, [self.call(made, scope)])
        for made in self._calls:
            for template, key in _places(made.result, value) if not made.role else ():
                whole = self.of(made.result, "parts", Scope.WORLD, on_worker=True)
                if whole.text.isidentifier() or whole.text.startswith("self."):
                    yield fill(template, whole, key)

    def call(self, made: Made, scope: Scope) -> Code | None:
        """None if the function cannot be reached, or an argument cannot be made."""
        name, first = made.code.co_name, made.first
        if made.code.co_flags & LAZY or made.module == "unittest.mock":
            return None
        method = inspect.getattr_static(first, name, None)
        function: Any
        head: Code | None
        if isinstance(made.result, sqlite3.Connection) and made.module.startswith("tenantkit."):
            function, head = sqlite3.connect, self._names.imported("sqlite3", "connect")
        elif name == "__init__":
            function, head = getattr(first, name), self._names.defined(type(first))
        elif getattr(getattr(method, "__func__", method), "__code__", None) is made.code:
            function = getattr(first, name)
            head = None if name[0] == "_" else attribute(self.of(first, name, Scope.WORLD), name)
        else:
            function = sys.modules.get(made.module)
            for part in made.code.co_qualname.split("."):
                function = getattr(function, part, None)
            head = self._names.defined(function)
        if head is None:
            return None
        positional, named = changed_arguments(function, made)
        is_patch = type(first).__name__ == "MonkeyPatch"

        def given(key: str, value: Any) -> Code:
            is_target = is_patch and key in ("target", "name") and isinstance(value, str)
            if is_target:
                return literal(value)
            code = self.of(value, key, scope)
            is_store = type(value) is dict or (type(value) in (list, set) and not value)
            is_given = scope is Scope.WORLD and is_projects(made.code.co_filename)
            # What the platform keeps there must outlive a crash, as a database would.
            return self._keep(value, key, code, False) if is_store and is_given else code

        keywords = [(k, given(k, v)) for k, v in named.items()]
        code = called(head, *(given(*one) for one in positional), named=keywords)
        if code.uses("unknown"):
            return None
        self._written[made] = code = code.needing("repeats", str(id(made)))
        return fill("(await {})", code) if made.code.co_flags & inspect.CO_COROUTINE else code

    def _scalar(self, value: Any, name: str, scope: Scope) -> Code | None:
        stand_ins, kind = self._stand_ins, self._names.defined
        if isinstance(value, enum.Enum):
            owner = kind(type(value))
            return attribute(owner, value.name) if owner and value.name else None
        if isinstance(value, str | PurePath):
            return self._text(value, name, scope)
        if isinstance(value, bytes):
            given = self._object(value, name, None) if scope in _SETUP and value else None
            return given or self._bytes(value, name, scope)
        if isinstance(value, int | float):
            return stand_ins.number(value, name, scope)
        if isinstance(value, uuid.UUID):
            return called(kind(uuid.UUID) or "", stand_ins.text(str(value), "id", scope))
        if isinstance(value, Decimal):
            number = stand_ins.number(float(value), name, scope)
            return called(self._names.imported("decimal", "Decimal"), literal(number.text))
        if isinstance(value, datetime.timedelta):
            seconds = [("seconds", literal(value.total_seconds()))]
            return called(self._names.imported("datetime", "timedelta"), named=seconds)
        if isinstance(value, datetime.date):
            owner = self._names.imported(
                "datetime", "datetime" if hasattr(value, "hour") else "date"
            )
            return fill("{}.fromisoformat({})", owner, stand_ins.text(value.isoformat(), "", scope))
        if isinstance(value, SearchAttributeKey):
            maker = f"for_{value.indexed_value_type.name.lower()}".replace("double", "float")
            owner = self._names.imported("temporalio.common", "SearchAttributeKey")
            return called(attribute(owner, maker), literal(value.name))
        if type(value).__module__.startswith("pydantic") and "Url" in type(value).__name__:
            return stand_ins.text(str(value), name, scope)
        if hasattr(type(value), "get_secret_value"):
            return self.of(value.get_secret_value(), "secret", scope)
        return None

    def _bytes(self, value: bytes, name: str, scope: Scope) -> Code:
        if self._stand_ins.keeps_values:
            return literal(value)
        code = self._json(value, name, scope)
        return fill("{}.encode()", code) if code else literal(b"1" * min(len(value), 64))

    def _json(self, text: str | bytes, name: str, scope: Scope) -> Code | None:
        with contextlib.suppress(ValueError):
            if isinstance(data := json.loads(text), dict | list):
                return called(self._names.imported("json", "dumps"), self.of(data, name, scope))
        return None

    def _text(self, value: str | PurePath, name: str, scope: Scope) -> Code:
        text = str(value)
        path = next((path for path in self._temporary if path in text), "\0")
        before, is_inside, after = text.partition(path)
        if text in self._known and (scope in _SETUP or self._known[text].uses("queue")):
            return self._known[text]
        if not self._stand_ins.keeps_values and (data := self._json(text, name, scope)):
            return data
        is_setting = scope in _SETUP and not is_inside and text != self._stand_ins.tenant_id
        code = self._stand_ins.text(text, name, scope)
        if is_setting and not code.uses("case"):
            # A short text may be the same object as an unrelated constant.
            if len(text) > 7 and (given := self._object(value, name, None)):
                return given
            if text in sys.modules or text in os.environ or text.endswith(":memory:"):
                code = literal(text)
        if is_inside and re.fullmatch(r"([\w+]+:/*)?", before):
            inside = self._stand_ins.parts_of(after) if scope is Scope.SEED else [after]
            code = text_of(before, FOLDER, self._temporary[path], *inside)
        if isinstance(value, PurePath):
            return called(self._names.imported("pathlib", "Path"), code)
        return code

    def _definition(self, value: Any) -> Code | None:
        if inspect.ismodule(value):
            return self._names.imported(value.__name__) if can_import(value.__name__) else None
        if inspect.ismethod(value):
            owner = value.__self__
            wish = snake_case(type(owner).__name__)
            return attribute(self.of(owner, wish, Scope.WORLD, on_worker=True), value.__name__)
        return self._names.defined(value) if callable(value) else None

    def _object(self, value: Any, name: str, on_worker: bool | None) -> Code | None:
        """With None for `on_worker` it is a text, which needs no variable."""
        is_collection = type(value) in (dict, *_BRACKETS)
        if (
            is_collection
            and not value
            and (type(value) in (tuple, frozenset) or not self.has(value))
        ):
            return None
        if code := self._fixtures.giving(value):
            return code
        module, variable = self._globals.get(id(value), ("", ""))
        if module and (homes := [h for h in homes_of(module) if hasattr(sys.modules[h], variable)]):
            return self._names.imported(homes[0], variable)
        if isinstance(value, mock.NonCallableMock):
            code = mock_like(value, name, self._names, lambda v, n: self.of(v, n, Scope.WORLD))
            if code.uses("tenant"):
                return None  # It would answer every tenant as one of them.
        else:
            code = next(self.made(value, Scope.WORLD), None) or self._without_init(value)
        return code and self._keep(value, name, code, on_worker)

    def _keep(self, value: object, name: str, code: Code, on_worker: bool | None) -> Code:
        """A variable for the object, so that all who were given it share it."""
        is_plumbing = type(value).__module__.startswith(_PLUMBING)
        if is_plumbing or code.uses("tenant") or re.fullmatch(r"[\w.]+", code.text):
            return code
        on_worker = on_worker and id(value) not in self._lasting and "await " not in code.text
        is_local = code.uses("client", "local") or on_worker
        own = ("" if is_local else "self.") + self._names.new(name)
        line = f"{own} = {code.text}"
        self._kept[id(value)] = Code(own, code.needs).needing(
            "local" if is_local else "world", line
        )
        return self._kept[id(value)]

    def _without_init(self, value: object) -> Code | None:
        """No call is seen of a class that has no `__init__`."""
        kind = type(value)
        is_bare = kind.__init__ is object.__init__ and kind.__new__ is object.__new__
        name = self._names.defined(kind) if is_bare else None
        return called(name) if name else None

    def _data(self, value: Any, name: str, scope: Scope) -> Code | None:
        if isinstance(value, dict):
            return listing("{", self._entries(value, name, scope), "}")
        if type(value) in _BRACKETS:
            items = [for_each_tenant(self.of(one, name, scope), "*({})", scope) for one in value]
            listed = listing("[", items, "]")
            return listed if type(value) is list else called(type(value).__name__, listed)
        fields, kind = fields_of(value), self._names.defined(type(value))
        if fields is None or kind is None:
            return None
        inner = Scope.WORLD if type(value).__name__ == "RetryPolicy" else scope
        return called(kind, named=[(key, self._field(value, fields, key, inner)) for key in fields])

    def _entries(self, data: dict[Any, Any], name: str, scope: Scope) -> Iterator[Code]:
        is_record = has_fields(data)
        for number, (key, item) in enumerate(data.items(), 1):
            is_id = (
                self._stand_ins.is_an_id(key)
                if scope in _SETUP
                else key == self._stand_ins.tenant_id
            )
            is_field = is_record and not is_id
            own = literal(key) if is_field else self.of(key, f"key_{number}_id", scope)
            entry = fill("{}: {}", own, self.of(item, key if is_field else name, scope))
            yield for_each_tenant(entry, "**{{{}}}", scope) if own.uses("tenant") else entry

    def _field(self, record: Any, fields: Mapping[str, Any], name: str, scope: Scope) -> Code:
        """A model may refuse a made-up text, by a pattern, a length or a validator."""
        item, validate = fields[name], getattr(type(record), "model_validate", None)
        code = self.of(item, name, scope)
        if validate is None or type(item) is not str:
            return code

        def fits(text: str) -> bool:
            try:
                validate({**fields, name: text})
            except Exception:
                return False
            return True

        if item == self._stand_ins.tenant_id:
            self.tenant_checks += [fits] * fits(item)
            return code
        if not fits(item) or fits(sample_of(code) or item):
            return code
        return self._stand_ins.shaped(item, name, scope, fits) or unknown(f"a valid `{name}`")


def for_each_tenant(item: Code, template: str, scope: Scope = Scope.WORLD) -> Code:
    """In the set-up, what the test had for its tenant is there for every tenant."""
    if scope is not Scope.WORLD or not item.uses("tenant"):
        return item
    return fill(template, fill("{} for tenant in self.tenants", item)).without("tenant")


def _temporary(calls: Sequence[Made], tmp_path: object) -> Iterator[tuple[str, str]]:
    """The test's temporary folders and files, each with its place in a scenario's folder."""
    if tmp_path:
        yield str(tmp_path), ""
    for number, made in enumerate(one for one in calls if one.module == "tempfile"):
        result = made.result[1] if isinstance(made.result, tuple) else made.result
        if isinstance(path := getattr(result, "name", result), str):
            if made.code.co_qualname in ("mkdtemp", "TemporaryDirectory.__init__"):
                yield path, ""
            elif made.code.co_qualname in ("mkstemp", "NamedTemporaryFile"):
                yield path, f"/file-{number}{PurePath(path).suffix}"


def _places(holder: object, value: object) -> Iterator[tuple[str, Code | str]]:
    if isinstance(value, str | bytes):
        return
    if isinstance(holder, list | tuple):
        yield from (("{}[{}]", str(at)) for at, item in enumerate(holder) if item is value)
    elif is_project_module(type(holder).__module__) and not isinstance(holder, type):
        held = getattr(holder, "__dict__", {}).items()
        yield from (("{}.{}", key) for key, item in held if item is value and is_name(key))


def fields_of(value: Any) -> dict[str, Any] | None:
    """The arguments that make a record again."""
    kind = type(value)
    if isinstance(value, Message):
        listed = value.ListFields()
        return {f.name: list(v) if hasattr(v, "extend") else v for f, v in listed}
    if dataclasses.is_dataclass(kind):
        given = ((f, getattr(value, f.name)) for f in dataclasses.fields(kind) if f.init)
        return {f.name: item for f, item in given if not is_default(item, f.default)}
    if hasattr(kind, "model_fields"):
        aliases = {name: field.alias or name for name, field in kind.model_fields.items()}
        return {aliases.get(k, k): item for k, item in value if k in value.model_fields_set}
    if hasattr(kind, "__attrs_attrs__"):
        return {one.alias: getattr(value, one.name) for one in kind.__attrs_attrs__ if one.init}
    return dict(value._asdict()) if hasattr(kind, "_asdict") else None
