"""What the manual shows, one line each: docs/api.md's names, and the codes, options and commands.

`python -m tests.api.surface` writes public_api.txt. A line that goes, or that takes something away,
needs an upgrade step in the changelog.
"""

import inspect
import pkgutil
import re
from pathlib import Path

import click

from tenantkit import plugin
from tenantkit.cli import main
from tenantkit.model.codes import codes

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = ("tenantkit", "tenantkit.checks", "tenantkit.histories", "tenantkit.replay")
HIDDEN = re.compile("_|needs$|pytest_")
"""What the `filters` in mkdocs.yml leave out of a class that is shown whole."""


def reference():
    """Each name in docs/api.md, with the members that it shows."""
    page = (ROOT / "docs/api.md").read_text()
    entries = re.findall(r"^::: (\S+)(?:\n +options: \{members: \[(.*)\]\})?", page, re.M)
    return {name: re.findall(r"\w+", listed) or own_members(name) for name, listed in entries}


def own_members(name):
    thing = pkgutil.resolve_name(name)
    members = {*vars(thing), *inspect.get_annotations(thing)} if inspect.isclass(thing) else ()
    return [member for member in members if not HIDDEN.match(member)]


def surface():
    lines = {f"code {code}" for code in codes()}
    for name, members in reference().items():
        lines.update(describe(name, members))
    for name in main.list_commands(click.Context(main)):
        usage = map(usage_of, main.get_command(None, name).params)
        lines.add(" ".join(["command", name, *usage]))
    source = "".join(path.read_text() for path in Path(plugin.__file__).parent.glob("*.py"))
    lines.update(f"option {name}" for name in re.findall(r'add\w*\(\s*"(--[a-z-]+)"', source))
    lines.update(
        f"fixture {name}" for name in re.findall(r"@pytest.fixture\ndef ([a-z]\w+)", source)
    )
    return lines


def usage_of(parameter):
    given = "|".join(parameter.opts) if isinstance(parameter, click.Option) else "ARGUMENT"
    return given if parameter.required else f"[{given}]"


def describe(name, members):
    thing = pkgutil.resolve_name(name)
    if not inspect.isclass(thing):
        yield signature(name, thing)
        return
    ours = [base for base in thing.__mro__ if base.__module__.startswith("tenantkit")]
    fields = {field for base in ours for field in inspect.get_annotations(base)}
    if issubclass(thing, BaseException):
        yield f"{name} is a {', '.join(base.__name__ for base in thing.__mro__[1:-3])}"
    elif "__init__" in vars(thing) and thing.__name__ not in ("CaseHandle", "Stub"):
        yield signature(name, thing, hidden=fields - set(members))
    else:
        yield name
    attributes = []
    for member in sorted(members):
        value = getattr(thing, member, None)
        if member.startswith("test_"):
            yield f"rule {thing.__name__}.{member}"
        elif callable(value) and member not in fields:
            yield signature(f"{name}.{member}", value)
        elif member in fields or hasattr(thing, member):
            attributes.append(member)
    if attributes:
        yield f"{name} has {', '.join(attributes)}"


def signature(name, function, hidden=()):
    """Such as `f(a, *, b=...) async`, without types and defaults."""
    shown = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", *hidden) and not p.name.startswith("_")
    ]
    text = name + str(inspect.Signature(shown)).replace("Ellipsis", "...")
    return f"{text} async" if inspect.iscoroutinefunction(function) else text


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
