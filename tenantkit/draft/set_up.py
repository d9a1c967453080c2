"""Repeating what a test did to the platform before it started a workflow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from temporalio.client import Client

from tenantkit.draft.calls import Made, Watched, is_test_file
from tenantkit.draft.code import Code, Names, called, fill, listing, literal, unknown
from tenantkit.draft.expressions import LAZY, Expressions
from tenantkit.draft.fixtures import Fixtures
from tenantkit.draft.rows import Rows
from tenantkit.draft.stand_ins import Scope
from tenantkit.draft.statements import Statement
from tenantkit.runtime.state.variables import names_used_by
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.source_lines import format_line, is_projects

_MOST = 40
_MADE_UP = re.compile(r'"made-up-[^"]*"')
# What these write to SQLite is repeated from its statements.
_ORMS = {"sqlalchemy", "sqlmodel", "django", "peewee", "tortoise", "aiosqlite", "databases"}


class SetUp:
    """What cannot be repeated leaves a stub or a gap, lest a real service be reached."""

    def __init__(
        self, test: Watched, begun: Made, code: Expressions, fixtures: Fixtures, names: Names
    ) -> None:
        self.stubbed: list[str] = []
        self._test, self._begun, self._code, self._names = test, begun, code, names
        self._fixtures, self._rows = fixtures, Rows(code, names)
        self._before = test.calls[: test.calls.index(begun)]
        self._steps: Sequence[Any] = ()
        self._has_sqlite = any(made.role == "sql" for made in self._before)

    def changed(self) -> Iterator[object]:
        """What the test put something into, which must therefore outlast a worker."""
        for made in self._before:
            if made.role == "statement":
                yield from Statement(made, self._code, self._names).holders()
            elif _is_own(made) and made.result is None:
                yield made.first

    def statements(self, rest: Code, steps: Sequence[Any]) -> list[Code]:
        """`rest` is the draft's start and workers, which repeat some calls already."""
        self._steps, repeated, written = steps, set(rest.lines("repeats")), list[Code]()
        constant: set[Code] = set()
        earlier = (made for made in self._test.earlier if made not in self._before)
        for made in (*earlier, *self._before):
            around = [one for one in self._before if f"{id(one)}" in repeated and made in one.inner]
            if str(id(made)) in repeated or any(self._code.follows_the_case(one) for one in around):
                continue
            is_repeated = bool(around or (made.fixture and self._fixtures.get(made.fixture)))
            for code in self._again(made) if is_repeated else self._anew(made):
                repeated.update(code.lines("repeats"))
                written.append(code)
                constant.update([code] if is_repeated and not code.uses("tenant", "case") else [])
        # The draft's own rows may refer to such a one, by a text that is made up.
        own = set(_MADE_UP.findall("".join(code.text for code in written if code not in constant)))
        needless = {code for code in constant if own.isdisjoint(_MADE_UP.findall(code.text))}
        written = [code for code in dict.fromkeys(written) if code not in needless]
        more = [_gap(f"the rest of what the test stores ({len(written) - _MOST} statements)")]
        return written[:_MOST] + more * (len(written) > _MOST)

    def _again(self, made: Made) -> Iterator[Code]:
        """The draft runs this code as it is, but that serves only the test's tenant and case."""
        if made.role == "statement" and Statement(made, self._code, self._names).replaces:
            return
        for code in self._written(made):
            if code.uses("tenant", "case"):
                yield self._whole(code, made)
            elif made.role == "sql" and not code.uses("unknown"):
                yield code

    def _anew(self, made: Made) -> Iterator[Code]:
        if made.role == "patch":
            yield from self._patch(made)
        elif made.role == "patch.dict":
            yield self._patch_dict(made)
        elif made.role == "start" and not made.has_raised:
            if made.arguments["workflow"] != self._begun.arguments["workflow"]:
                yield _gap("the workflow that the test starts first", made)
        elif made.module == "_pytest.monkeypatch" and not made.has_raised:
            yield from self._monkeypatch(made)
        else:
            yield from (self._whole(code, made) for code in self._written(made))

    def _written(self, made: Made) -> Iterator[Code]:
        if made.role == "sql":
            code = self._rows.written(made)
            yield from [code] if made.line or not code.uses("unknown") else []
        elif made.role == "statement":
            statement = Statement(made, self._code, self._names)
            libraries = set(statement.libraries()) - (_ORMS if self._has_sqlite else set())
            if own := statement.written():
                yield own
            elif libraries:
                yield unknown("a write")
        elif _is_own(made) and self._acts(made):
            call = self._code.call(made, Scope.SEED)
            if call and not call.uses("client"):
                yield call
            elif not call and made.result is None and not is_test_file(made.code.co_filename):
                yield unknown("a call")  # Of a test's helper, each statement is seen.

    def _acts(self, made: Made) -> bool:
        has_client = any(isinstance(one, Client) for one in made.arguments.values())
        if has_client or self._begun in made.inner or made.code.co_flags & LAZY:
            return False
        made_here = (one.result for one in self._test.calls if not one.role)
        is_method = made.first is not None and any(one is made.first for one in made_here)
        return made.result is None or (is_method and "." in made.code.co_qualname)

    def _whole(self, code: Code, made: Made) -> Code:
        is_whole = not code.uses("unknown", "client")
        return code if is_whole else _gap("what the test stores before the start", made)

    def _monkeypatch(self, made: Made) -> Iterator[Code]:
        if code := self._code.call(made, Scope.SEED):
            yield from [] if code.uses("client") else [code]
        else:
            names = (made.arguments.get(key) for key in ("target", "name"))
            what = next((one for one in names if isinstance(one, str)), "an attribute")
            yield from self._unpatched(what.rpartition(".")[2])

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
            return _gap("what the test puts in with patch.dict()")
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
            yield _gap(f"what the test puts in place of {name}")


def _is_own(made: Made) -> bool:
    """Whether it is a call of the project's own code, and no constructor's."""
    is_public = made.code.co_name[0] not in "_<" and is_projects(made.code.co_filename)
    return is_public and not (made.role or made.has_raised)


def _gap(what: str, made: Made | None = None) -> Code:
    where = format_line(made.line) if made else None
    return Code("").needing("unknown", f"{what} ({where})" if where else what)
