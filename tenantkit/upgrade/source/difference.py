"""The places where one workflow's code differs between two revisions."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from tenantkit.upgrade.source.closing import recoveries, sheltered_lines
from tenantkit.upgrade.source.outline import Lookup, Name, Step, Token
from tenantkit.upgrade.source.reach import Reach
from tenantkit.upgrade.source.tree import Symbol

_ANY_NAME = "<renamed>"
_LIKENESSES: tuple[Callable[[Symbol], str], ...] = (
    lambda function: function.identity,
    lambda function: function.qualified_name,
    lambda function: function.name,
)


@dataclass(frozen=True)
class Change:
    """A place in the new code that a history has to reach."""

    function: Symbol
    step: Step
    removed: tuple[Step, ...] = ()
    """The old steps that stood before `step`, if the change is their removal."""
    is_lost_branch: bool = False
    """Whether only some runs took those. Passing the place then says nothing of such runs."""
    table: str | None = None
    """The collection that it reads, if an entry changed. No trace shows which were read."""


class Difference:
    """Pairs the functions of two revisions, and compares their steps."""

    def __init__(self, old: Reach, new: Reach, entries: Mapping[Symbol, Symbol]) -> None:
        self._old, self._new = old, new
        self._origins = {k: v for k, v in entries.items() if k in new.functions}
        for likeness in _LIKENESSES:
            left = {likeness(one): one for one in self._unpaired()}
            for function in (one for one in new.functions if one not in self._origins):
                if origin := left.pop(likeness(function), None):
                    self._origins[function] = origin
        self._renames = {_name(k): _name(v) for k, v in self._origins.items()}
        """The old name for each new one."""
        kept = old.classes_also_in(new) | new.classes_also_in(old)
        self._unique = (_names_in(old) ^ _names_in(new)) - {Name("class", name) for name in kept}
        self._shared = _names_in(old) & _names_in(new)
        self._altered: set[tuple[Symbol | None, Token]] = set()
        """What a changed statement now computes otherwise, with the function if it is a local."""
        self._redefined: set[Token] = {
            token
            for name in old.defaults.keys() & new.defaults.keys()
            if not old.defaults[name] <= new.defaults[name]
            for token in (Name("self", name), f".{name}")
        }

    def changes(self) -> list[Change]:
        """Each new or changed step, and each place from which steps were removed."""
        changes: list[Change] = []
        waiting = list(self._new.functions)
        while waiting:
            # Comparing a caller can show which function a renamed one was.
            ready = [one for one in waiting if self._origin_of(one)] or waiting
            changes += [change for one in ready for change in self._compare(one)]
            waiting = sorted(set(waiting) - set(ready), key=lambda one: one.identity)
        added = {_shape(one.step) for one in changes if not one.removed}
        changes += self._dependent_blocks()
        return [
            replace(one, is_lost_branch=any(self._is_lost(step, added) for step in one.removed))
            for one in changes
        ]

    def _dependent_blocks(self) -> Iterator[Change]:
        """A changed value changes the conditions that read it, as a changed constant does."""
        for function, outline in self._new.functions.items():
            ends = (step for step in outline.steps if step.before and step.acts)
            for step in ends:
                if any(_scoped(function, token) in self._altered for token in step.tokens):
                    yield Change(function, step)

    def _changed_tables(self, origin: Symbol, function: Symbol) -> Iterator[Change]:
        old, new = self._old.functions[origin].lookups, self._new.functions[function].lookups
        if len(old) == len(new):
            changed = [b for a, b in zip(old, new, strict=True) if not self._keeps(a, b)]
        else:
            lost = [a for a in old if not any(self._keeps(a, b) for b in new)]
            changed = [b for b in new if lost and not any(self._keeps(a, b) for a in old)]
        steps = (step for one in self._new.functions.values() for step in one.steps)
        tested = {t for step in steps if step.is_branch for t in step.tokens} if changed else set()
        for one in changed:
            if not one.gives or not tested.isdisjoint(one.gives):
                yield Change(function, Step((), range(0), one.lines), table=one.name)

    def _keeps(self, old: Lookup, new: Lookup) -> bool:
        """Whether every key that an open run may have used still gives what it gave."""
        was, now = (
            {tuple(t if self._is_fixed(t) else _ANY_NAME for t in entry) for entry in one.entries}
            for one in (old, new)
        )
        is_kept = was <= now if old.may_grow else was == now
        return is_kept and all(map(self._redefined.isdisjoint, now))

    def _is_fixed(self, token: Token) -> bool:
        return isinstance(token, str) or token in self._shared

    def _unpaired(self) -> list[Symbol]:
        paired = set(self._origins.values())
        return [one for one in self._old.functions if one not in paired]

    def _origin_of(self, function: Symbol) -> Symbol | None:
        if function not in self._origins:
            names = {self._renames.get(name) for name in _calls_of(function)}
            for one in (one for one in self._unpaired() if names & _calls_of(one)):
                self._origins[function] = one
        return self._origins.get(function)

    def _compare(self, function: Symbol) -> list[Change]:
        origin = self._origin_of(function)
        old = self._old.functions[origin].steps if origin in self._old.functions else []
        new = self._new.functions[function].steps
        renamed = _locals(old) ^ _locals(new)
        matcher = difflib.SequenceMatcher(
            None,
            [self._blanked(step, renamed) for step in old],
            [self._blanked(step, renamed) for step in new],
            autojunk=False,
        )
        local: dict[Name, Name] = {}
        changes: list[Change] = []
        if origin in self._old.functions:
            changes += self._changed_tables(origin, function)
        kept: dict[Step, Step] = {}
        for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            before, after = old[old_from:old_to], new[new_from:new_to]
            if tag == "equal":
                pairs = list(zip(before, after, strict=True))
                after = [b for a, b in pairs if not self._has_same_names(a, b, local)]
                kept |= {b: a for a, b in pairs if b not in after}
            elif removed := _not_replaced(before, after):
                place = new[min(new_to, len(new) - 1)]
                changes.append(Change(function, place.before or place, removed))
            if tag == "replace":
                given = {token for step in before for token in step.gives}
                again = (token for step in after for token in step.gives if token in given)
                self._altered |= {_scoped(function, token) for token in again}
            changes += [Change(function, step) for step in after if not step.is_inert]
        closed: set[int] = set()
        if origin and (origin, function) == (self._old.main, self._new.main):
            closed = _new_recoveries(origin, function, new, kept)
        return [one for one in changes if one.removed or one.step.shown.start not in closed]

    def _blanked(self, step: Step, renamed: set[Name]) -> tuple[Token, ...]:
        """Its tokens, without the names that only one revision has."""
        return tuple(_ANY_NAME if t in renamed or t in self._unique else t for t in step.tokens)

    def _has_same_names(self, old: Step, new: Step, local: dict[Name, Name]) -> bool:
        """Whether each name stands for the one that it stood for in the steps before."""
        for was, now in zip(old.tokens, new.tokens, strict=True):
            if isinstance(was, Name) and isinstance(now, Name) and was != now:
                renames = local if now.scope == "local" else self._renames
                is_merged = now not in renames and was in renames.values()
                if is_merged or renames.setdefault(now, was) != was:
                    return False
                values = self._old.defaults.get(was.text), self._new.defaults.get(now.text)
                if now.scope == "self" and values[0] != values[1]:
                    return False
        return self._redefined.isdisjoint(new.tokens)

    def _is_lost(self, step: Step, added: set[tuple[Token, ...]]) -> bool:
        """Whether a removed step held commands that only some runs issued, and did not move."""
        if not step.acts or _shape(step) in added:
            return False
        called = (v for k, v in self._old.functions.items() if _calls_of(k) & set(step.tokens))
        inside = (inner for outline in called for inner in outline.steps)
        return any(s.is_branch and s.acts and _shape(s) not in added for s in (step, *inside))


def _new_recoveries(
    old: Symbol, new: Symbol, steps: list[Step], kept: Mapping[Step, Step]
) -> set[int]:
    """The lines of the handlers of errors that used to end a run, so that no open run gets there.

    `kept` has the old step for each new one that is the same.
    """
    sheltered = sheltered_lines(old.node)
    unsure = {
        step.shown.start
        for step in steps
        if not step.is_inert and not step.before
        if step not in kept or kept[step].shown.start in sheltered
    }
    lines = (handlers for body, handlers in recoveries(new.node) if body.isdisjoint(unsure))
    return set().union(*lines)


def _not_replaced(before: list[Step], after: list[Step]) -> tuple[Step, ...]:
    """The old steps of a changed stretch, less one for each new step of the same sort."""
    sorts = [(step.is_branch, step.acts) for step in after if not step.before]
    removed = []
    for step in (step for step in before if not step.is_inert and not step.before):
        if (sort := (step.is_branch, step.acts)) in sorts:
            sorts.remove(sort)
        else:
            removed.append(step)
    return tuple(removed)


def _scoped(function: Symbol, token: Token) -> tuple[Symbol | None, Token]:
    is_local = token.scope == "local" if isinstance(token, Name) else token.startswith("#")
    return function if is_local else None, token


def _name(function: Symbol) -> Name:
    return Name("function", function.identity)


def _calls_of(function: Symbol) -> set[Name]:
    """The tokens by which other code may call it."""
    return {_name(function), Name("self", function.name)}


def _names(steps: list[Step]) -> set[Name]:
    return {token for step in steps for token in step.tokens if isinstance(token, Name)}


def _locals(steps: list[Step]) -> set[Name]:
    return {name for name in _names(steps) if name.scope == "local"}


def _names_in(reach: Reach) -> set[Name]:
    names = _names([step for outline in reach.functions.values() for step in outline.steps])
    return {name for name in names if name.scope != "local"}


def _shape(step: Step) -> tuple[Token, ...]:
    return tuple(_ANY_NAME if isinstance(token, Name) else token for token in step.tokens)
