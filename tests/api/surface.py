"""Everything that users' programs may rely on, one line each.

`python -m tests.api.surface` adds the new lines to public_api.txt, and removes none.
"""

import importlib
import inspect
import re
from pathlib import Path

import click

from tenantkit import plugin
from tenantkit.cli import main
from tenantkit.model import history, outside, trace
from tenantkit.report.codes import codes

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = ("tenantkit", "tenantkit.checks", "tenantkit.histories", "tenantkit.replay")
# Pinned under these names too, from before they could be imported.
REACHED = [history.Run, history.Event, history.Value, trace.Message, trace.FaultRecord]
REACHED += [trace.CaseRecord, trace.DecisionRecord, trace.Checkpoint, outside.OutsideCall]

# Other modules of ours use these. Users have no need of them, and they may change.
INTERNAL = {
    "AcceptedDrift": {"covers"},
    "DecisionRecord": {"concerns"},
    "Destination": {"folder", "is_on", "matches", "shown"},
    "Fault": {"on_workflow_task"},
    "Harness": {"registered"},
    "HistoryResult": {"is_set_aside", "of"},
    "Policy": {"hosted_in", "identify", "lists", "named_by", "organisation", "with_regions"},
    "Tenant": {"ancestors"},
    "ReplayGate": {"at_every_wait", "tainted"},
    "ReplayRules": {"accepted", "ignores_header"},
    "Trace": {"for_showing", "withheld"},
    "Unreadable": {"as_result", "because"},
}


def surface():
    lines = {f"code {code}" for code in codes()}
    for module in PACKAGES:
        package = importlib.import_module(module)
        for name in package.__all__:
            lines.update(describe(f"{module}.{name}", getattr(package, name)))
    for kind in REACHED:
        lines.update(describe(f"trace's {kind.__name__}", kind))
    for name in main.list_commands(click.Context(main)):
        for parameter in main.get_command(None, name).params:
            given = parameter.opts if isinstance(parameter, click.Option) else ["ARGUMENT"]
            lines.update(
                f"command {name} {option}{' required' * parameter.required}" for option in given
            )
        lines.add(f"command {name}")
    source = inspect.getsource(plugin)
    lines.update(f"option {name}" for name in re.findall(r'add\(\s*"(--[a-z-]+)"', source))
    lines.update(f"fixture {name}" for name in re.findall(r"@pytest.fixture\ndef (\w+)", source))
    return lines


def describe(name, thing):
    if not inspect.isclass(thing):
        yield from signature(name, thing)
        return
    yield name
    ours = [base for base in thing.__mro__ if base.__module__.startswith("tenantkit")]
    if issubclass(thing, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-3])
    # A harness builds these, so how they are made is not public.
    elif thing.__name__ not in ("CaseHandle", "Stub") and any("__init__" in vars(b) for b in ours):
        yield from signature(name, thing)
    members = {m for base in ours for m in (*vars(base), *vars(base).get("__annotations__", ()))}
    for member in members - INTERNAL.get(thing.__name__, {"needs", "pytest_generate_tests"}):
        value = inspect.getattr_static(thing, member, None)
        if member.startswith("_"):
            continue
        yield f"{name}.{member}"
        if inspect.isfunction(value) and not member.startswith(("test_", "pytest_")):
            yield from signature(f"{name}.{member}", value)


def signature(name, function):
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'plain'}"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"{name} requires ({', '.join(required)})"
    for position, parameter in enumerate(parameters):
        place = (
            "by name"
            if parameter.kind.name.endswith(("KEYWORD_ONLY", "VAR_KEYWORD"))
            else f"at {position}"
        )
        yield f"{name} takes {parameter.name} {place}"


if __name__ == "__main__":
    kept = set(PINNED.read_text().splitlines()) if PINNED.exists() else set()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(kept | surface())))
