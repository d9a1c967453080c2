"""Repeating what a test did to the platform before it started a workflow."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from temporalio.client import Client

from tenantkit.draft.calls import Made, Watched
from tenantkit.draft.code import Code, Names, called, fill, listing, literal
from tenantkit.draft.expressions import Expressions
from tenantkit.draft.fixtures import Fixtures
from tenantkit.draft.stand_ins import Scope
from tenantkit.runtime.state.variables import is_project_module, names_used_by
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.source_lines import is_projects, is_sdks


class SetUp:
    """What cannot be repeated leaves a stub or a gap, lest a real service be reached."""

    def __init__(
        self, test: Watched, code: Expressions, names: Names, steps: Sequence[Any]
    ) -> None:
        self.stubbed: list[str] = []
        self._test, self._code, self._names, self._steps = test, code, names, steps

    def before(self, begun: Made, fixtures: Fixtures) -> Iterator[Code]:
        """A statement for each patch, and each call that changed one of the platform's objects."""
        calls = self._test.calls
        for made in calls[: calls.index(begun)]:
            if made.role == "patch" and not fixtures.has_code(made.caller):
                yield from self._patch(made)
            if made.role == "patch.dict" and not fixtures.has_code(made.caller):
                yield self._patch_dict(made)
            if made.caller is not self._test.code or made.has_raised or made.role:
                continue
            is_patch = made.module == "_pytest.monkeypatch"
            is_own = is_projects(made.code.co_filename) and made.code.co_name[0] not in "_<"
            is_method = any(one.result is made.first for one in calls if one.result is not None)
            has_client = any(isinstance(one, Client) for one in made.arguments.values())
            acts = made.result is None or (is_method and "." in made.code.co_qualname)
            code = self._code.call(made, Scope.SEED) if is_patch or is_own else None
            if is_patch and code is None:
                names = (made.arguments.get(key) for key in ("target", "name"))
                what = next((one for one in names if isinstance(one, str)), "an attribute")
                yield from self._unpatched(what.rpartition(".")[2])
            elif (
                (is_patch or (is_own and acts)) and code and not (has_client or code.uses("client"))
            ):
                yield code
            elif not is_patch and _stores_a_record(made):
                what = f"what the test stores with {made.code.co_name}() before the start"
                yield Code("").needing("unknown", what)

    def _patch(self, made: Made) -> Iterator[Code]:
        patch, name = made.first, made.first.attribute
        target = self._code.of(patch.getter(), "target", Scope.WORLD)
        given = target, literal(name), self._code.of(made.result, name, Scope.WORLD)
        code = called(fill("{}.object", self._names.imported("unittest.mock", "patch")), *given)
        if code.uses("unknown", "client"):
            yield from self._unpatched(name)
        else:
            yield fill("stack.enter_context({})", code)

    def _patch_dict(self, made: Made) -> Code:
        patch, of = made.first, self._code.of
        if patch.in_dict is not os.environ:
            return Code("").needing("unknown", "what the test puts in with patch.dict()")
        pairs = (fill("{}: {}", literal(k), of(v, k, Scope.WORLD)) for k, v in patch.values.items())
        head = fill("{}.dict", self._names.imported("unittest.mock", "patch"))
        return fill(
            "stack.enter_context({})", called(head, literal("os.environ"), listing("{", pairs, "}"))
        )

    def _unpatched(self, name: str) -> Iterator[Code]:
        """The activities that would reach the real thing go into `stubbed`."""
        users = [str(step_name(step)) for step in self._steps if name in names_used_by(step)]
        self.stubbed += users
        if not users:
            yield Code("").needing("unknown", f"what the test puts in place of {name}")


def _stores_a_record(made: Made) -> bool:
    """Whether a library, such as an ORM, was handed one of the project's objects to keep."""
    given = list(made.arguments.values())[1:]
    given += [item for one in given if type(one) in (list, tuple) for item in one]
    is_library = "-packages" in made.code.co_filename and not is_sdks(made.code.co_filename)
    is_own = (is_project_module(type(one).__module__) for one in given)
    return is_library and made.result is None and any(is_own)
