"""Using a test's fixtures in its draft."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from tenantkit.draft.code import FOLDER, Code, Names, called, fill, homes_of, is_name
from tenantkit.sdk.source_lines import is_projects

_TEMPORALS = (Client, WorkflowEnvironment, Worker)


class Fixtures:
    """The project's own are called again in `world`, so that each scenario's stores are fresh.

    A library's, and those with a wider scope, come from pytest.
    """

    def __init__(self, defined: Mapping[str, Any], values: Mapping[str, Any], names: Names) -> None:
        self.values = {name: value for name, value in values.items() if name in defined}
        self._defined, self._names = defined, names
        self._made: dict[str, Code | None] = {}

    def giving(self, value: object) -> Code | None:
        """The fixture whose value this is."""
        found = (self.get(name) for name, own in self.values.items() if own is value)
        return next(filter(None, found), None)

    def with_effects(self) -> Iterator[Code]:
        """Those that are there for what they do, such as patching a module or emptying a store."""
        for name, value in self.values.items():
            fixture = self._defined[name]
            acts = value is None or fixture.argnames or inspect.isgeneratorfunction(fixture.func)
            if acts and _is_own(fixture) and (code := self.get(name)):
                yield code

    def get(self, name: str) -> Code | None:
        """None if it needs the test's own server, or cannot be reached from another file."""
        if name not in self._made:
            self._made[name] = None
            is_set_up = name.startswith(("_unittest_", "_xunit_"))  # pytest's, for one test class.
            if (
                name in self.values
                and is_name(name)
                and not is_set_up
                and not self._has_temporal(name, set())
            ):
                self._made[name] = self._make(name)
        return self._made[name]

    def _has_temporal(self, name: str, seen: set[str]) -> bool:
        below = set(self._defined[name].argnames if name in self._defined else ()) - seen
        return isinstance(self.values.get(name), _TEMPORALS) or any(
            self._has_temporal(one, seen | below) for one in below
        )

    def _make(self, name: str) -> Code | None:
        fixture, imported = self._defined[name], self._names.imported
        function = inspect.unwrap(fixture.func)
        if name == "tmp_path":
            return FOLDER
        if name == "monkeypatch":
            patch = fill("stack.enter_context({}.MonkeyPatch.context())", imported("pytest"))
            return self._kept(name, patch)
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        homes = homes_of(function.__module__)[-1:]
        homes = [one for one in homes if _defines(one, function)]
        given = [(one, self.get(one)) for one in fixture.argnames]
        arguments = [(one, code) for one, code in given if code]
        if _is_own(fixture) and fixture.scope == "function" and homes and arguments == given:
            plain = fill("{}.{}", imported(homes[0]), function.__name__)
            plain = called(imported("inspect", "unwrap"), plain)
            if inspect.isasyncgenfunction(function):
                plain = called(imported("contextlib", "asynccontextmanager"), plain)
                template = "await stack.enter_async_context({})"
            elif inspect.isgeneratorfunction(function):
                plain = called(imported("contextlib", "contextmanager"), plain)
                template = "stack.enter_context({})"
            else:
                template = "await {}" if is_async else "{}"
            return self._kept(name, fill(template, called(plain, named=arguments)))
        is_local = _is_own(fixture) and not function.__module__.endswith("conftest")
        if is_async or fixture.params or inspect.ismethod(fixture.func) or (is_local and not homes):
            return None
        code = Code(f"self.given[{name!r}]").needing("fixture", name)
        line = f"from {function.__module__} import {function.__name__}  # noqa: F401"
        return code.needing("import", line) if is_local else code

    def _kept(self, name: str, made: Code) -> Code:
        own = f"self.{self._names.new(name)}"
        return Code(own, made.needs).needing("world", f"{own} = {made.text}")


def _is_own(fixture: Any) -> bool:
    code = getattr(inspect.unwrap(fixture.func), "__code__", None)
    return code is not None and is_projects(code.co_filename)


def _defines(module: str, function: Any) -> bool:
    """Several conftest.py files may have had this module's name."""
    found = getattr(__import__(module, fromlist=["_"]), function.__name__, None)
    return found is not None and inspect.unwrap(found) is function
