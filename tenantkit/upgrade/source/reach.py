"""The code that a workflow can run during a replay, found by following its references."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable, Mapping, Sequence

from tenantkit.upgrade.source.definitions import Definition, Definitions
from tenantkit.upgrade.source.outline import Outline, Step, Token, View, outline
from tenantkit.upgrade.source.tree import Function, Symbol

REPLAYED = ("run", "signal", "update")
"""The kinds of method that a replay calls. Queries and update validators leave no events."""
_INTERCEPTED_LIVE = {"handle_query", "handle_update_validator"}


class Reader:
    """One revision's workflow code. Workflows share helpers, so each is outlined once."""

    def __init__(self, code: Definitions, *, with_drift: bool = False) -> None:
        self.code, self._with_drift = code, with_drift
        self._outlines: dict[object, Outline] = {}
        self._registered: dict[Symbol, list[Symbol]] = {}

    def outline(
        self, symbol: Symbol, answers: Mapping[str, bool], *, is_main: bool = False
    ) -> Outline:
        """As it runs when `patched()` gives these answers."""
        key = symbol, frozenset(answers.items()), is_main
        view = View(is_main, self._with_drift)
        if key not in self._outlines:
            try:
                self._outlines[key] = outline(self.code, symbol, answers, view)
            except RecursionError:
                self.code.tree.unreadable[symbol.module.path] = symbol.node.lineno
                self._outlines[key] = Outline([Step((), range(0), range(0), is_inert=True)])
        return self._outlines[key]

    def entries(self, workflow: Definition) -> list[Definition]:
        """The methods through which a replay enters a workflow."""
        return [one for one in self.code.methods(workflow) if one.kind in REPLAYED]

    def registered_in(self, table: Symbol) -> list[Symbol]:
        """What a decorator may put in a module's dict or list that starts empty."""
        if table not in self._registered:
            is_empty = [ast.unparse(value) for value in table.values] in (["{}"], ["[]"])
            fillers = (one for one in table.module.names.values() if is_empty)
            self._registered[table] = [
                decorated
                for one in fillers
                if isinstance(one.node, Function) and table in self.outline(one, {}).symbols
                for decorated in self.code.decorated_with(one)
                if not self.code.of(decorated)
            ]
        return self._registered[table]

    def intercepting(self) -> list[Symbol]:
        """The methods of workflow interceptors that a replay calls."""
        members = (self.code.tree.members(cls) for cls in self.code.interceptors)
        return [
            method
            for one in members
            for name, method in one.items()
            if name not in _INTERCEPTED_LIVE and not name.startswith("_")
        ]


class Reach:
    """All that some methods of some classes lead to.

    Where the receiver of a call is unknown, it may be any class that the code mentions.
    """

    def __init__(
        self,
        reader: Reader,
        classes: Iterable[Symbol],
        entries: Sequence[Symbol],
        answers: Mapping[str, bool],
    ) -> None:
        self._reader, self._tree, self._answers = reader, reader.code.tree, answers
        self.functions: dict[Symbol, Outline] = {}
        self.defaults: dict[str, set[tuple[Token, ...]]] = {}
        """The values that classes give to each attribute that the code uses."""
        self.named: set[Definition] = set()
        """The activities, workflows and handlers that the code refers to and does not call."""
        self._classes = dict.fromkeys(classes)
        self._attributes: set[tuple[Symbol | None, str, str]] = set()
        self.symbols: set[Symbol] = set()
        waiting = [*entries, *self._methods()]
        self.main = next((e for e in entries if (d := reader.code.of(e)) and d.kind == "run"), None)
        """The method with which a run begins and ends. A base class's is only a helper."""
        while waiting:
            for symbol in waiting:
                if symbol not in self.symbols:
                    self.symbols.add(symbol)
                    waiting += self._enter(symbol)
            waiting = [one for one in self._methods() if one not in self.symbols]

    def patches(self) -> dict[tuple[str, str], str]:
        """The location of each call of `patched` and `deprecate_patch`, by that name and its id."""
        return {
            patch: f"{function.module.path}:{line}"
            for function, one in self.functions.items()
            for patch, line in one.patches.items()
        }

    def classes_also_in(self, other: Reach) -> set[str]:
        """The names of its classes that the other revision has in the same file, used or not."""
        return {cls.name for cls in self._classes if other.has(cls)}

    def has(self, symbol: Symbol) -> bool:
        """Whether this revision has a top-level name that another has."""
        return symbol.name in self._tree.module(symbol.module.path).names

    def _enter(self, symbol: Symbol) -> list[Symbol]:
        if isinstance(symbol.node, ast.ClassDef):
            self._classes[symbol] = None
            return []
        found = self._reader.outline(symbol, self._answers, is_main=symbol is self.main)
        if isinstance(symbol.node, Function):
            self.functions[symbol] = found
        elif symbol.owner and symbol.values:
            self.defaults.setdefault(symbol.name, set()).add(found.steps[0].tokens)
        self._attributes |= {(symbol.owner, *attribute) for attribute in found.attributes}
        further = [*self._types_in(symbol), *self._reader.registered_in(symbol)]
        for other in found.symbols:
            if definition := self._reader.code.of(other):
                self.named.add(definition)
                further += self._types_in(other)
            else:
                further += [other, other.owner] if other.owner else [other]
        return further

    def _types_in(self, symbol: Symbol) -> list[Symbol]:
        """The classes in its annotations, whose instances arrive as arguments and results."""
        node = symbol.node
        holders = [node, *ast.walk(node.args)] if isinstance(node, Function) else [node]
        hints = [getattr(one, key, None) for one in holders for key in ("annotation", "returns")]
        parts = [part for hint in hints if hint for part in ast.walk(hint)]
        for part in parts:
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                with contextlib.suppress(SyntaxError, ValueError):
                    parts += ast.walk(ast.parse(part.value, mode="eval"))
        found = (self._tree.resolve(symbol.module, part) for part in parts)
        return [one for one in found if isinstance(one, Symbol) and not self._reader.code.of(one)]

    def _methods(self) -> Iterable[Symbol]:
        """The members of the known classes that the known attributes may be."""
        users: dict[str, set[tuple[Symbol | None, str]]] = {}
        for owner, receiver, name in self._attributes:
            users.setdefault(name, set()).add((owner, receiver))
        for cls in self._classes:
            lineage = self._tree.lineage(cls)
            for name, member in self._tree.members(cls).items():
                uses = users.get(name.removesuffix("="), set())
                definition = self._reader.code.of(member)
                on_self = {owner for owner, receiver in uses if receiver == "self"}
                if name.startswith("__") and name.endswith("__"):
                    yield member
                elif definition:
                    is_called = definition.kind != "activity" and not on_self.isdisjoint(lineage)
                    yield from [member] if is_called else []
                elif any(r == "other" for _, r in uses) or any(
                    receiver == "self" and owner in lineage
                    for owner, receiver in uses | users.get("*", set())
                ):
                    yield member
                for owner in (o for o, receiver in uses if receiver == "super" and o in lineage):
                    later = lineage[lineage.index(owner) + 1 :] if owner else []
                    yield from [one.members[name] for one in later if name in one.members][:1]
