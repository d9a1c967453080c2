"""Repeating what a test did to the platform before it started a workflow."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from temporalio.client import Client

from tenantkit.draft.calls import Made, Watched, is_test_file
from tenantkit.draft.code import Code, called, fill, joined, listing, literal, unknown
from tenantkit.draft.expressions import LAZY, Expressions
from tenantkit.draft.fixtures import Fixtures
from tenantkit.draft.rows import Rows
from tenantkit.draft.sqlite_writes import not_rolled_back
from tenantkit.draft.stand_ins import Scope, StandIns
from tenantkit.draft.statements import Statement
from tenantkit.runtime.state.variables import is_project_module, names_used_by, variables_of
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.source_lines import format_line, is_projects

_MOST = 40
_MADE_UP = re.compile(r'"made-up-[^"]*"')
# What these write to SQLite is repeated from its statements.
_ORMS = {"sqlalchemy", "sqlmodel", "django", "peewee", "tortoise", "aiosqlite", "databases"}


class SetUp:
    """What cannot be repeated leaves a stub or a gap, lest a real service be reached."""

    def __init__(
        self, test: Watched, begun: Made, code: Expressions, fixtures: Fixtures, stand_ins: StandIns
    ) -> None:
        self.stubbed: list[str] = []
        self._test, self._begun, self._code, self._names = test, begun, code, stand_ins.names
        self._fixtures, self._stand_ins = fixtures, stand_ins
        self._before = test.calls[: test.calls.index(begun)]
        self._steps: Sequence[Any] = ()
        own = set(self._before)
        self._all = [*(made for made in test.earlier if made not in own), *self._before]
        uses_sqlite = any(one.destination.startswith("sqlite") for one in test.trace.outside_calls)
        self._all = [
            made for made in not_rolled_back(self._all) if uses_sqlite or made.role != "sql"
        ]
        self._rows = Rows([made for made in self._all if made.role == "sql"], code, stand_ins)
        self._has_sqlite = any(made.role == "sql" for made in self._all)

    def prepare(self) -> None:
        """Call it before any other part of the draft is written."""
        makers = [
            m for m in self._before if _is_own(m) and m.result is not None and self._stores(m)
        ]
        changed = [*self._changed(), *(made.first for made in makers)]
        self._code.new_ids.makers = makers
        self._code.outlast_workers(changed)
        self._stand_ins.unique.update(self._rows.unique_values())
        for holder in changed:
            self._stand_ins.unique.update(_keys_in(holder, self._stand_ins.tenant_id))

    def _stores(self, made: Made) -> bool:
        has_rows = any(one.role == "sql" for one in made.inner)
        return self._acts(made) or (has_rows and self._begun not in made.inner)

    def _changed(self) -> Iterator[object]:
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
        outer: dict[Made, list[Made]] = {}
        for made in self._all:
            for one in made.inner:
                outer.setdefault(one, []).append(made)
            around = [one for one in outer.get(made, ()) if str(id(one)) in repeated]
            if str(id(made)) in repeated or any(self._code.follows_the_case(one) for one in around):
                continue
            is_repeated = bool(around or (made.fixture and self._fixtures.get(made.fixture)))
            for code in self._again(made) if is_repeated else self._anew(made):
                repeated.update(code.lines("repeats"))
                written.append(code)
                constant.update(
                    [code] if is_repeated and code.text and not code.uses("tenant", "case") else []
                )
        # The draft's own rows may refer to such a one, by a text that is made up.
        own = set(_MADE_UP.findall("".join(code.text for code in written if code not in constant)))
        needless = {code for code in constant if own.isdisjoint(_MADE_UP.findall(code.text))}
        written = [code for code in dict.fromkeys(written) if code not in needless]
        more = [_gap(f"the rest of what the test stores ({len(written) - _MOST} statements)")]
        stale = [_gap("each case's own record, in what `world` or `workers` has the test's")]
        has_stale = joined([rest, *written]).uses("sent")
        return written[:_MOST] + more * (len(written) > _MOST) + stale * has_stale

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
            # Only the statement tells which dict an item goes into.
            yield from () if made.code.co_name == "setitem" else self._monkeypatch(made)
        else:
            yield from (self._whole(code, made) for code in self._written(made))

    def _written(self, made: Made) -> list[Code]:
        if made.role == "sql":
            rows = self._rows.written(made)  # With no line, a library's own set-up wrote it.
            return [code for code in rows if made.line or not code.uses("unknown")]
        written = list(self._python(made))
        if not joined(written).uses("case"):
            return written
        with self._stand_ins.with_canaries():
            return list(self._python(made))

    def _python(self, made: Made) -> Iterator[Code]:
        if made.role == "statement":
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


def _keys_in(holder: object, tenant_id: str | None, depth: int = 3) -> Iterator[object]:
    """The keys of a store's dicts, other than those that are kept under their tenant."""
    is_dict = isinstance(holder, dict)
    is_own = inspect.ismodule(holder) or is_project_module(type(holder).__module__)
    if not (depth and (is_dict or is_own)):
        return
    for key, item in list(variables_of(holder).items()):
        if str(key) != tenant_id:
            yield from [key] if is_dict else []
            yield from _keys_in(item, tenant_id, depth - 1)


def _gap(what: str, made: Made | None = None) -> Code:
    where = format_line(made.line) if made else None
    return Code("").needing("unknown", f"{what} ({where})" if where else what)
