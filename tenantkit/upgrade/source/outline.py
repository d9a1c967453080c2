"""A function as a flat list of steps, without what cannot affect a replay."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tenantkit.upgrade.source.closing import own_nodes, sheltered_lines
from tenantkit.upgrade.source.definitions import Definitions
from tenantkit.upgrade.source.guards import Guards
from tenantkit.upgrade.source.logs import is_logging
from tenantkit.upgrade.source.tables import choosers_in, entries_of
from tenantkit.upgrade.source.tree import BLOCKS, Function, Symbol, Target

_IGNORED = {"annotation", "returns", "type_comment", "type_params", "ctx", "kind"}
_BRANCHING = ast.If | ast.For | ast.AsyncFor | ast.While | ast.ExceptHandler | ast.match_case
_DECIDING = ast.If | ast.While | ast.For | ast.AsyncFor | ast.Match | ast.Return
_JUMPS = ast.Return | ast.Raise | ast.Break | ast.Continue
_COMMAND = re.compile(r"(start|execute|upsert)_\w+|continue_as_new|create_task|cancel|sleep")
# Not local activities, whose retries can start timers.
_TAKES_OPTIONS = re.compile(
    r"temporalio\.workflow\.((start|execute)_(activity\w*|child_workflow)|continue_as_new)"
)
_SERVERS_OPTION = re.compile(
    r"\w+_timeout|(retry|id_reuse|parent_close)_policy|priority|\w*summary"
)
_TYPED_VARIANT = re.compile(r"(?<=_activity)_(method|class)$")
_MUTATING = re.compile(r"pop\w*|next|get_nowait|setdefault|uuid4|random|patched")


class Name(NamedTuple):
    """A name that can be changed everywhere without changing what the code does."""

    scope: str
    """`local`, `self` for an attribute, `function` or `class`."""
    text: str


Token = str | Name


@dataclass(frozen=True)
class Step:
    """A statement's head, a part of an expression that may be skipped, or the end of a block."""

    tokens: tuple[Token, ...]
    lines: range
    """It did not run unless one of these did."""
    shown: range
    """The lines to report."""
    doubts: Sequence[int] = ()
    """If one of these lines ran too, then lines cannot tell whether the step did."""
    acts: bool = False
    """Whether it or its block waits, issues a command, jumps, or recovers from an error."""
    is_branch: bool = False
    is_inert: bool = False
    """Whether it only gives structure to what cannot affect a replay."""
    before: Step | None = None
    """For the end of a block, what shows that a run came to that end."""
    extent: tuple[tuple[int, int], tuple[int, int]] | None = None
    """Its first and last line and column, if it matters and shares its line with other code."""
    gives: tuple[Token, ...] = ()
    """The tokens by which other code reads the value that it assigns or returns."""


@dataclass
class Outline:
    """A function's steps, and what they refer to."""

    steps: list[Step] = field(default_factory=list)
    symbols: dict[Symbol, None] = field(default_factory=dict)
    attributes: set[tuple[str, str]] = field(default_factory=set)
    """Each with its receiver: `self`, `super` or `other`. A computed name is `*`."""
    patches: dict[tuple[str, str], int] = field(default_factory=dict)
    """The line of each call of `patched` and `deprecate_patch`, by that name and the patch id."""
    lookups: list[Lookup] = field(default_factory=list)
    """The constant collections whose entries choose what it does."""


class Lookup(NamedTuple):
    """A collection that is read by a key which only the run knows."""

    name: str
    entries: set[tuple[Token, ...]]
    lines: range
    may_grow: bool
    """Whether a missing key is an error, so that no open run has used a new one."""
    gives: tuple[Token, ...]
    """If the entry is only returned, the tokens by which a condition may read it."""


class View(NamedTuple):
    """How to read a function."""

    is_main: bool = False
    """Whether a run closes when it returns."""
    with_drift: bool = False
    """Whether a step's options and a run's result count, which cannot strand a run."""


def outline(code: Definitions, symbol: Symbol, answers: Mapping[str, bool], view: View) -> Outline:
    """Outline a function or a variable, as it runs when `patched()` gives these answers."""
    return _Outliner(code, symbol, answers, view).outline


class _Outliner:
    def __init__(
        self, code: Definitions, symbol: Symbol, answers: Mapping[str, bool], view: View
    ) -> None:
        self._code, self._tree, self._module = code, code.tree, symbol.module
        self._guards = Guards(code.tree, symbol, answers)
        self._symbol, self._inlining = symbol, [symbol]
        self._locals: dict[str, Sequence[Token]] = {}
        self._optional: list[Step] = []
        self._deferred: set[ast.expr] = set()
        """Parts that run once for each item or call, so perhaps never."""
        self._targets: set[ast.expr] = set()
        """First arguments of commands, which say what is started."""
        self.outline = Outline()
        definition = code.of(symbol)
        self._view = view
        self._tested = _tested_in((symbol.owner or symbol).node)
        self._choosers = choosers_in(symbol.node)
        self._is_deciding = False
        self._returned: tuple[Token, ...] = ()
        own = own_nodes(symbol.node) if view.is_main else ()
        self._closing = {node for node in own if isinstance(node, ast.Return)}
        self._sheltered = sheltered_lines(symbol.node) if view.is_main else set()
        if isinstance(symbol.node, Function):
            self.outline.steps = self._function(symbol.node, by_position=bool(definition))
        else:
            lines = _span(symbol.node)
            self.outline.steps = [Step(tuple(self._tokens(symbol.values)), lines, lines)]
        self.outline.patches = self._guards.calls

    def _function(self, node: Function, *, by_position: bool) -> list[Step]:
        own = [one for one in node.decorator_list if not self._code.is_temporals(self._module, one)]
        # A decorator of the project's on the class may wrap any of its methods.
        marks = getattr(self._symbol.owner and self._symbol.owner.node, "decorator_list", ())
        own += [m for m in marks if isinstance(self._resolve(getattr(m, "func", m)), Symbol)]
        head = tuple(self._tokens(own))
        positional = [*node.args.posonlyargs, *node.args.args]
        defaults = [
            *zip(reversed(positional), reversed(node.args.defaults), strict=False),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        # A default counts where its parameter is used, so that an unused one is no change.
        values = {arg.arg: list(self._tokens(value)) for arg, value in defaults if value}
        places = {arg.arg: f"#{n}" for n, arg in enumerate(positional) if by_position}
        self._locals = {
            name: [places.get(name) or Name("local", name), *values.get(name, ())]
            for name in _local_names(node)
        }
        lines, first = _span(node), range(node.lineno, node.lineno + 1)
        body = self._statements(node.body)
        end = Step(("end",), lines, first, is_inert=True, before=_exit_of(node.body, lines))
        return [Step(head, lines, first, is_inert=not own), *body, end]

    def _statements(self, written: Sequence[ast.AST]) -> list[Step]:
        nodes = [one for one in self._guards.taken(written) if not self._is_noise(one)]
        steps = []
        for index, node in enumerate(nodes):
            if any(isinstance(getattr(node, name, None), list) for name in BLOCKS):
                steps += self._compound(node, nodes[index + 1 : index + 2])
            else:
                tokens, optional = self._head(node)
                step = Step(tokens, _span(node), _span(node), acts=self._acts(node))
                steps += [replace(step, gives=self._gives(node)), *optional]
        return steps

    def _gives(self, node: ast.AST) -> tuple[Token, ...]:
        """Nothing for a command's result, which a replay takes from the history."""
        match node:
            case _ if self._acts(getattr(node, "value", None) or node):
                return ()
            case ast.Return():
                name = self._symbol.name
                return Name("function", self._symbol.identity), Name("self", name), f".{name}"
            case ast.Assign([target]) | ast.AnnAssign(target) | ast.AugAssign(target):
                if isinstance(target, ast.Attribute) and _receiver(target.value) == "self":
                    return (Name("self", target.attr),)
                if isinstance(target, ast.Name):
                    return tuple(self._locals.get(target.id, ())[:1])
        return ()

    def _head(self, node: ast.AST) -> tuple[tuple[Token, ...], list[Step]]:
        self._optional, self._is_deciding = [], self._decides(node)
        self._returned = self._gives(node) if isinstance(node, ast.Return) else ()
        return tuple(self._tokens(node)), self._optional

    def _decides(self, node: ast.AST) -> bool:
        """Whether a statement computes a condition, for itself or for a later one."""
        match node:
            case ast.Assign([target]) | ast.AnnAssign(target) | ast.AugAssign(target):
                return ast.unparse(target) in self._tested
        return isinstance(node, _DECIDING) and node not in self._closing

    def _compound(self, node: ast.AST, following: Sequence[ast.AST]) -> list[Step]:
        """The head, then each block with its end. An end repeats the head, so it changes too."""
        lookups = len(self.outline.lookups)
        tokens, steps = self._head(node)
        blocks = {name: block for name in BLOCKS if (block := getattr(node, name, None))}
        inner = [one for block in blocks.values() for one in block]
        parts = [one for one in ast.iter_child_nodes(node) if one not in inner]
        start = _span(node).start
        shown = range(start, max([start + 1, *(_span(one).stop for one in parts)]))
        is_handler = isinstance(node, ast.ExceptHandler | ast.match_case)
        for name, block in blocks.items():
            body = self._statements(block)
            steps += body
            if name in ("handlers", "cases"):
                continue
            lines = range(_span(block[0]).start, _span(block[-1]).stop)
            is_idle = all(step.is_inert for step in body)
            end = Step((*tokens, name), lines, lines, is_inert=is_idle and not is_handler)
            end = replace(end, acts=any(s.acts for s in body), before=_exit_of(block, lines))
            steps.append(end)
            if lines.start in shown:  # As in `if late: await remind()`.
                steps = [replace(step, doubts=shown) for step in steps]
        if isinstance(node, ast.If) and following and _leaves(node):
            rest = _span(following[0])
            steps.append(Step((*tokens, "otherwise"), rest, rest))
        is_inert = _only_raises_again(node, steps) or (
            all(step.is_inert for step in steps) and not any(map(self._has_effect, parts))
        )
        if is_inert:
            del self.outline.lookups[lookups:]
        acts = any(step.acts for step in steps) or any(map(self._acts, parts))
        acts |= isinstance(node, ast.ExceptHandler) and not isinstance(node.body[-1], ast.Raise)
        head = Step(tokens, _span(node), shown, acts=acts, is_branch=isinstance(node, _BRANCHING))
        return [replace(step, is_inert=True) if is_inert else step for step in (head, *steps)]

    def _is_noise(self, node: ast.AST) -> bool:
        match node:
            case ast.Pass() | ast.Import() | ast.ImportFrom() | ast.Global() | ast.Nonlocal():
                return True
            case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                return True
            case ast.Expr(ast.Call(function, arguments, keywords)):
                logs = is_logging(self._tree, self._symbol, function)
                return logs and not any(map(self._has_effect, [*arguments, *keywords]))
        return False

    def _acts(self, node: ast.AST) -> bool:
        return any(
            isinstance(one, ast.Await | ast.Break | ast.Continue | ast.Return)
            or _COMMAND.fullmatch(_called(one))
            for one in ast.walk(node)
            if one not in self._closing
        )

    def _only_drifts(self, node: ast.AST, part: ast.AST) -> bool:
        """Whether a part of a node is only handed to the server, and no replay compares it."""
        match node, part:
            case _ if self._view.with_drift:
                return False
            case ast.Return(), _ if node in self._closing:
                may_go_on = node.lineno in self._sheltered
                return not (self._has_effect(part) if may_go_on else self._acts(part))
            case ast.Call(function), ast.keyword(str(name)) if _SERVERS_OPTION.fullmatch(name):
                is_command = _TAKES_OPTIONS.fullmatch(str(self._resolve(function)))
                return bool(is_command) and not self._has_effect(part)
        return False

    def _has_effect(self, node: ast.AST) -> bool:
        def is_ours(function: ast.expr) -> bool:
            is_method = isinstance(function, ast.Attribute) and _receiver(function.value) != "other"
            return is_method or isinstance(self._resolve(function), Symbol)

        return self._acts(node) or any(
            isinstance(one, ast.NamedExpr)
            or (
                isinstance(one, ast.Call)
                and (_MUTATING.fullmatch(_called(one)) or is_ours(one.func))
            )
            for one in ast.walk(node)
        )

    def _resolve(self, node: ast.AST) -> Target:
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        is_local = isinstance(root, ast.Name) and root.id in self._locals
        return None if is_local else self._tree.resolve(self._module, node)

    def _tokens(self, node: object) -> Iterator[Token]:
        """What the code means, whatever its layout, its imports and its names for constants."""
        if isinstance(node, ast.expr) and len(self._inlining) == 1:
            node = self._guards.simplified(node)
        match node:
            case list():
                yield from ("[", *(token for one in node for token in self._tokens(one)), "]")
            case ast.Constant(value):
                yield hex(value) if type(value) is int else ascii(value)
            case ast.Name(name) | ast.arg(name) if name in self._locals:
                yield from self._locals[name]
            case ast.Name() | ast.Attribute() if isinstance(
                found := self._resolve(node), Symbol | str
            ):
                if isinstance(found, Symbol):
                    yield from self._reference(found)
                else:
                    yield _TYPED_VARIANT.sub("", found)
            case ast.Attribute(value, name):
                self.outline.attributes.add((receiver := _receiver(value), name))
                yield from self._tokens(value)
                yield f".{name}" if receiver == "other" else Name("self", name)
            case ast.AnnAssign(target, _, value):
                yield from self._tokens(ast.Assign([target], value or ast.Constant(None)))
            case ast.Call(function, [_, value]) if self._resolve(function) == "typing.cast":
                yield from self._tokens(value)
            case ast.IfExp(test, body, orelse) if len(self._inlining) == 1:
                condition = tuple(self._tokens(test))
                yield from ("IfExp", *condition)
                self._targets.update([body, orelse] if node in self._targets else [])
                # Python 3.11 counts the first branch's line as run when it jumps over it.
                self._add_optional(body, condition, doubts=_span(orelse))
                self._add_optional(orelse, condition, doubts=_shared(orelse, test))
            case ast.BoolOp(operator, [first, *others]) if len(self._inlining) == 1:
                yield from (type(operator).__name__, *self._tokens(first))
                for other in others:
                    self._add_optional(other, (), doubts=_shared(other, first))
                    yield from self._optional[-1].tokens
            case ast.expr() if node in self._deferred and len(self._inlining) == 1:
                self._deferred.remove(node)
                self._add_optional(node, (), doubts=range(0))
                yield from self._optional[-1].tokens
            case ast.AST():
                yield from self._fields(node)
            case _:
                yield ascii(node)

    def _fields(self, node: ast.AST) -> Iterator[Token]:
        if isinstance(node, ast.Call) and _called(node) == "getattr" and node.args:
            name = self._tree.constant(self._module, node.args[:2][-1])
            name = name if isinstance(name, str) else "*"
            self.outline.attributes.add((_receiver(node.args[0]), name))
        if _COMMAND.fullmatch(_called(node)):
            self._targets.update(vars(node)["args"][:1])
        if isinstance(node, ast.Lambda | ast.ListComp | ast.SetComp | ast.GeneratorExp):
            self._deferred.add(node.body if isinstance(node, ast.Lambda) else node.elt)
        match node:
            case (
                ast.Subscript(table, key)
                | ast.Call(ast.Attribute(table, "get"), [key, *_])
                | ast.Compare(key, [ast.In() | ast.NotIn()], [table])
            ):
                self._note_lookup(node, table, key)
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if name == "name" and value in self._locals:
                yield from self._locals[value]
            elif name == "keywords":
                yield from self._tokens([one for one in value if not self._only_drifts(node, one)])
            elif isinstance(value, ast.AST) and self._only_drifts(node, value):
                yield from self._tokens(None)
            elif name not in _IGNORED and not (name in BLOCKS and isinstance(value, list)):
                yield from self._tokens(value)

    def _note_lookup(self, node: ast.expr, table: ast.expr, key: ast.expr) -> None:
        is_test = isinstance(node, ast.Compare)
        chooses = is_test or node in self._targets or node in self._choosers
        if not (chooses or self._is_deciding) or len(self._inlining) > 1:
            return
        if self._tree.constant(self._module, key) is not ...:
            return
        entries = {
            tuple(self._inlined(place, [name] if is_test else [name, value]))
            for place, name, value in entries_of(self._tree, self._symbol, table)
        }
        name = ast.unparse(table) if isinstance(table, ast.Name | ast.Attribute) else "a collection"
        may_grow, gives = isinstance(node, ast.Subscript), () if chooses else self._returned
        if entries or isinstance(self._resolve(table), Symbol):
            self.outline.lookups.append(Lookup(name, entries, _span(node), may_grow, gives))

    def _add_optional(self, node: ast.expr, guard: tuple[Token, ...], doubts: range) -> None:
        tokens = (*guard, *self._tokens(node))
        found = self._resolve(node)
        is_step = node in self._targets or (isinstance(found, Symbol) and self._code.of(found))
        acts = bool(is_step) or self._acts(node)
        step = Step(tokens, _span(node), _span(node), doubts, acts, is_branch=True)
        if doubts and (acts or self._is_deciding):
            end = node.end_lineno or 0, node.end_col_offset or 0
            step = replace(step, extent=((node.lineno, node.col_offset), end))
        self._optional.append(step)

    def _reference(self, symbol: Symbol) -> Iterator[Token]:
        self.outline.symbols[symbol] = None
        if definition := self._code.of(symbol):
            if definition.kind == "run" and symbol.owner:
                definition = self._code.of(symbol.owner) or definition
            yield ascii(definition.name)
        elif isinstance(symbol.node, Function):
            yield Name("function", symbol.identity)
        elif symbol.values and symbol not in self._inlining:
            yield from self._inlined(symbol, symbol.values)
        else:
            yield Name("class", symbol.qualified_name)

    def _inlined(self, constant: Symbol, parts: Sequence[object]) -> list[Token]:
        outer = self._module, self._locals
        self._module = constant.module
        self._locals = self._locals if constant is self._symbol else {}
        self._inlining.append(constant)
        tokens = [token for part in parts for token in self._tokens(part)]
        self._inlining.pop()
        self._module, self._locals = outer
        return tokens


def _local_names(function: Function) -> set[str]:
    names, shared = set(), set()
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.Global(declared):
                shared.update(declared)
            case ast.alias():
                pass
            case _ if node is not function and isinstance(getattr(node, "name", None), str):
                names.add(vars(node)["name"])
    return names - shared


@functools.lru_cache(maxsize=8)
def _tested_in(scope: ast.AST) -> set[str]:
    """The variables and attributes that conditions and loops read, or that say what is started."""
    tests = [getattr(n, key, None) for n in ast.walk(scope) for key in ("test", "iter", "subject")]
    for call in (node for node in ast.walk(scope) if isinstance(node, ast.Call)):
        tests += [call.func] if isinstance(call.func, ast.Name) else []
        tests += call.args[:1] if _called(call).startswith(("start_", "execute_")) else []
    parts = (part for test in tests if test for part in ast.walk(test))
    return {ast.unparse(part) for part in parts if isinstance(part, ast.Name | ast.Attribute)}


def _span(node: ast.AST) -> range:
    if isinstance(node, ast.stmt | ast.expr | ast.ExceptHandler | ast.pattern):
        return range(node.lineno, (node.end_lineno or node.lineno) + 1)
    parts = list(filter(None, map(_span, ast.iter_child_nodes(node))))
    return range(min((p.start for p in parts), default=0), max((p.stop for p in parts), default=0))


def _shared(node: ast.AST, earlier: ast.AST) -> range:
    """The line on which one expression ends and the next begins, if there is one."""
    return range(_span(node).start, _span(earlier).stop)


def _exit_of(block: Sequence[ast.AST], lines: range) -> Step:
    """A block's end is reached if its last statement ran, and did not jump away."""
    last = block[-1]
    jumps = tuple(n.lineno for n in ast.walk(last) if isinstance(n, _JUMPS) and n is not last)
    return Step((), _span(last) if len(block) > 1 else lines, _span(last), doubts=jumps)


def _leaves(node: ast.If) -> bool:
    """Whether what follows an `if` is, in effect, its `else`."""
    return not node.orelse and isinstance(node.body[-1], _JUMPS)


def _only_raises_again(node: ast.AST, steps: list[Step]) -> bool:
    active = [step.tokens for step in steps[:-1] if not step.is_inert]
    return isinstance(node, ast.ExceptHandler) and active == [("Raise", "None", "None")]


def _receiver(node: ast.expr) -> str:
    if isinstance(node, ast.Name) and node.id in ("self", "cls"):
        return "self"
    return "super" if _called(node) == "super" else "other"


def _called(node: ast.AST) -> str:
    """The last name of what a call calls."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name
    return ""
