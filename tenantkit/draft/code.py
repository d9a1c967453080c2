"""Pieces of Python source. Whatever is not a plain name goes in as a literal or a comment."""

from __future__ import annotations

import builtins
import keyword
import re
import sys
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tenantkit.adapter import Adapter
from tenantkit.report.text import printable

Kind = Literal[
    "import",
    "fixture",
    "world",
    "local",
    "client",
    "tenant",
    "case",
    "canary",
    "queue",
    "repeats",
    "sent",
    "unknown",
]
CONFIRM, TODO = "# CONFIRM: ", "# TODO: "
_WIDTH = 72
# The draft's own names.
_TAKEN = (
    "self client case tenant run kit folder stack adapter platform given handle settings token "
    "call calls done key sent stored pytestmark tenantkit Platform TestIsolation TestRecovery"
)


class Need(NamedTuple):
    """A statement that must come before an expression, or a variable that the expression reads."""

    kind: Kind
    text: str = ""


@dataclass(frozen=True)
class Code:
    """An expression or a statement."""

    text: str
    needs: tuple[Need, ...] = ()

    def uses(self, *kinds: Kind) -> bool:
        """Whether it has a need of any of these kinds."""
        return any(need.kind in kinds for need in self.needs)

    def lines(self, kind: Kind) -> list[str]:
        """Its needs of one kind, in order."""
        return [need.text for need in self.needs if need.kind == kind]

    def needing(self, kind: Kind, text: str = "") -> Code:
        """The same, with one more need."""
        return Code(self.text, (*self.needs, Need(kind, text)))

    def without(self, kind: Kind) -> Code:
        """The same, once needs of this kind are met."""
        return Code(self.text, tuple(need for need in self.needs if need.kind != kind))


FOLDER = Code("self.folder", (Need("world", "self.folder = folder"),))
"""A scenario's own, which takes the place of each temporary folder of the test's."""


def fill(template: str, *parts: Code | str) -> Code:
    """Put the parts in place of each `{}`. The template is always ours."""
    needs = (need for part in parts if isinstance(part, Code) for need in part.needs)
    texts = (part.text if isinstance(part, Code) else part for part in parts)
    return Code(template.format(*texts), tuple(dict.fromkeys(needs)))


def joined(parts: Iterable[Code | str], separator: str = "\n") -> Code:
    """The parts, one after another."""
    listed = list(parts)
    return fill(separator.join(["{}"] * len(listed)), *listed)


def indented(code: Code) -> Code:
    """One level further in."""
    return Code(textwrap.indent(code.text, "    "), code.needs)


def listing(opening: Code | str, parts: Iterable[Code], closing: str) -> Code:
    """Between brackets: on one line if they fit, and otherwise a line each."""
    listed = list(parts)
    flat = fill("{}{}{}", opening, joined(listed, ", "), closing)
    if not listed or (len(flat.text) <= _WIDTH and "\n" not in flat.text):
        return flat
    return fill("{}\n{},\n{}", opening, indented(joined(listed, ",\n")), closing)


def called(function: Code | str, *args: Code, named: Iterable[tuple[str, Code]] = ()) -> Code:
    """A call."""
    keywords = (
        fill("{}={}", name, value) if is_name(name) else fill("**{{{}: {}}}", literal(name), value)
        for name, value in named
    )
    return listing(fill("{}(", function), [*args, *keywords], ")")


def bare(code: Code) -> Code:
    """Without the brackets around an `await`, for a call that stands alone."""
    return Code(code.text[1:-1], code.needs) if code.text.startswith("(await ") else code


def attribute(owner: Code, name: str) -> Code:
    """One of an object's attributes."""
    if is_name(name):
        return fill("{}.{}", owner, name)
    return called("getattr", owner, literal(name))


def literal(value: str | bytes | int | float | None) -> Code:
    """A constant."""
    if isinstance(value, float) and value - value != 0:
        return Code(f'float("{value}")')
    text = repr(value)
    return Code(text.replace("'", '"') if text.count("'") == 2 and '"' not in text else text)


def text_of(*parts: Code | str) -> Code:
    """An f-string of these texts and expressions."""
    if all(isinstance(part, str) for part in parts):
        return literal("".join(map(str, parts)))
    pieces = (
        _in_an_f_string(part)
        if isinstance(part, Code)
        else re.sub(r"[{}]", r"\g<0>\g<0>", repr(f"'\"{part}")[4:-1].replace('"', '\\"'))
        for part in parts
    )
    return fill('f"{}"', joined(pieces, ""))


def _in_an_f_string(part: Code) -> Code:
    """Before Python 3.12, an expression there cannot have the string's own quotes."""
    if text := re.fullmatch(r'f"([^"]*)"|"([^"{}]*)"', part.text):
        return Code(text[1] or text[2] or "", part.needs)
    return Code(f"{{{part.text.replace(chr(34), chr(39))}}}", part.needs)


def comment(text: str) -> str:
    """Lines that stay a comment, whatever the text holds."""
    lines = textwrap.wrap(printable(" ".join(text.split())), 88, break_long_words=False)
    return "\n".join(f"# {line}" for line in lines)


def unknown(what: str) -> Code:
    """A gap for the user to fill."""
    return Code("(...)", (Need("unknown", what),))


def is_name(text: object) -> bool:
    """Whether it can stand in source as it is."""
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


class Names:
    """The draft's imports and variables, each under a name of its own."""

    def __init__(self) -> None:
        self._taken = {*_TAKEN.split(), *dir(builtins), *dir(Adapter)}
        self._imported: dict[tuple[str, str], Code] = {}

    def new(self, wish: str) -> str:
        """An unused name. pytest would collect an imported one that begins like a test's."""
        stem = re.sub(r"\W", "_", wish, flags=re.ASCII).strip("_")
        stem = stem if is_name(stem) and not stem.lower().startswith("test") else f"the_{stem}"
        choices = (stem, *(f"{stem}_{number}" for number in range(2, len(self._taken) + 3)))
        name = next(one for one in choices if one not in self._taken)
        self._taken.add(name)
        return name

    def imported(self, module: str, name: str = "") -> Code:
        """A module's attribute, or the module itself."""
        if (module, name) not in self._imported:
            alias = self.new(name or module)
            line = f"from {module} import {name}" if name else f"import {module}"
            line += "" if alias == (name or module) else f" as {alias}"
            self._imported[module, name] = Code(alias, (Need("import", line),))
        return self._imported[module, name]

    def defined(self, value: Any) -> Code | None:
        """A class or a function, if an import leads to it."""
        module, path = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
        if not (isinstance(module, str) and isinstance(path, str)):
            return None
        first, *rest = path.split(".")
        for home in homes_of(module):
            found = vars(sys.modules[home]).get(first)
            for name in rest:
                found = getattr(found, name, None)
            if found is value and all(map(is_name, (first, *rest))):
                start = Code(first) if home == "builtins" else self.imported(home, first)
                return joined([start, *rest], ".")
        return None


def homes_of(module: str) -> list[str]:
    """The modules from which to import what this one defines: its public parent, or itself."""
    public = re.sub(r"\._.*|^_", "", module)
    public = "concurrent.futures" if module.startswith("concurrent.futures") else public
    return [name for name in dict.fromkeys((public, module)) if can_import(name)]


def can_import(module: str) -> bool:
    """With `--import-mode=importlib`, a test's module has a name that leads nowhere."""
    top = module.partition(".")[0]
    if module not in sys.modules or not all(map(is_name, module.split("."))):
        return False
    finders = (one for one in sys.meta_path if "pytest" not in type(one).__module__)
    return any(finder.find_spec(top, None) for finder in finders)
