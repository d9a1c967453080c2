"""Putting the parts of a drafted adapter into one file, with its suites."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenantkit.draft.calls import Made, Watched
from tenantkit.draft.code import (
    CONFIRM,
    TODO,
    Code,
    bare,
    comment,
    fill,
    indented,
    joined,
    listing,
    literal,
)
from tenantkit.draft.reading import Reading
from tenantkit.draft.stand_ins import CASE_ID
from tenantkit.draft.tenancy import destinations_of
from tenantkit.model.history import Run

_EFFECTS = """\
calls = [call for call in self.kit.calls() if call.status == "completed"]
done = {(call.tenant, f"{call.workflow_id}/{call.name}") for call in calls if call.tenant}
return [tenantkit.Effect(tenant, key) for tenant, key in sorted(done)]"""
_SUITES = """\
class TestIsolation(tenantkit.IsolationSuite):
{}


class TestRecovery(tenantkit.RecoverySuite):
{}"""


@dataclass(frozen=True)
class Draft:
    """One test's draft."""

    workflow: str
    text: str
    merit: Sequence[int]
    """The draft with the highest is the one to write."""


def drafts_of(test: Watched, source: str, *, keeps_values: bool) -> Iterator[Draft]:
    """One for each type of workflow that the test started, and that did not fail."""
    starts = {}
    for begun in reversed(test.with_role("start", "operation")):
        runs = [run for run in test.trace.runs if run.workflow_id == begun.arguments["id"]]
        if runs and not {run.status for run in runs} & {"failed", "timed-out"}:
            starts[runs[0].workflow_type] = begun, runs[0]
    for begun, run in starts.values():
        yield _draft(test, begun, run, source, keeps_values)


def _draft(test: Watched, begun: Made, run: Run, source: str, keeps_values: bool) -> Draft:
    reading = Reading(test, begun, run, keeps_values=keeps_values)
    start, finish = reading.start(), reading.finish()
    workers = fill("return {}", listing("[", reading.workers(), "]"))
    seeds = list(map(bare, reading.set_up(joined([start, workers]))))
    stubs, options = list(reading.stubs()), reading.client_options()
    start = joined([*_once([one for one in seeds if one.uses("case")]), start])
    world = [
        *(Code("", one.needs) for one in reading.fixtures.with_effects()),
        *(_for_tenants(one) for one in seeds if not one.uses("case")),
    ]
    real = (call for call in test.trace.outside_calls if call.step not in reading.stubbed)
    writes = any(call.write and call.took_effect for call in real)
    made_up = (
        "these are the test's own values. "
        if keeps_values
        else "the texts in this file are made up, and its numbers rounded. "
    )
    if not joined([start, *finish, *stubs]).uses("canary"):
        start = start.needing("unknown", "a place for case.canary, which no text here can carry")
    if not (reading.ends or reading.turn() or begun.role == "operation"):
        start = start.needing("unknown", "`finish` or `turn_result`, since the workflow went on")
    methods = [
        _method("def workers(self, client)", workers),
        _method(
            "async def start(self, client, case)",
            _with("tenant", "tenant = case.tenant", start),
            f"{made_up}Each id is made from case.key, and case.canary goes where private data "
            "would. Restore any value that decides the workflow's path.",
        ),
    ]
    if finish:
        body = _with("tenant", "tenant = run.case.tenant", joined(finish))
        methods.append(
            _method("async def finish(self, run)", _with("case", "case = run.case", body))
        )
    if as_tenant := reading.as_tenant():
        methods.append(_method("def as_tenant(self, tenant)", as_tenant))
    methods += _stand_ins(stubs, lists_effects=not writes)
    settings = list(_settings(reading, test))
    if options and options.uses("world", "local", "fixture"):
        world.append(fill("self.client_options = {}", options))
    elif options:
        settings.append(_with_gaps(fill("client_options = {}", options)))
    methods[:0] = _world(reading, world, joined(methods))
    body = joined([joined(settings), *methods], "\n\n")
    for fixture in joined(world).lines("fixture"):  # It may be there only for what it does.
        body = body.needing("fixture", fixture)
    text = _file(reading, fill("{}", body), source, test.has_time_limit)
    steps = len({call.name for call in test.trace.calls})
    has_tenant = reading.tenancy.tenant_id is not None
    merit = (bool(steps), -text.count(TODO), has_tenant, writes, steps, start.uses("canary"))
    return Draft(run.workflow_type, text, (*merit, -len(stubs), -len(text)))


def _settings(reading: Reading, test: Watched) -> Iterator[Code]:
    tenancy = reading.tenancy
    guess = (
        "two tenants that the platform accepts, and where a tenant's id lives."
        if tenancy.locators
        else "no field looks like a tenant's id, so these two differ only in their keys and "
        'data. If there is one, send it in `start` and add tenant_of = ["input:0.FIELD"].'
    )
    yield fill("{}\ntenants = {}", _marked(CONFIRM, guess), tenancy.tenants(reading.tenant_ids()))
    if tenancy.locators:
        yield fill("tenant_of = {}", listing("[", tenancy.locators, "]"))
    if tenancy.shared:
        shared = listing("[", map(literal, tenancy.shared), "]")
        yield fill("shared = {}  # They name no tenant, or several. That may be a leak.", shared)
    if keys := reading.search_attributes():
        yield fill("search_attributes = {}", listing("[", keys, "]"))
    yield Code("refuse_undeclared_hosts = True  # The suites take paths that your test did not.")
    if listed := destinations_of(test.trace, reading.hidden):
        guess = "where the activities went. Other machines stay blocked until you let them in."
        yield fill("{}\noutside_destinations = {}", _marked(CONFIRM, guess), listed)


def _stand_ins(stubs: Sequence[Code], *, lists_effects: bool) -> Iterator[Code]:
    body = [Code("self.kit = kit")] * lists_effects
    body += [fill("for tenant in self.tenants:\n{}", indented(joined(stubs)))] if stubs else []
    guess = (
        "the test mocked these activities, or what they call, so each gives one fixed answer. "
        "A leak or a doubled write inside one shows only once its real code runs."
    )
    if body:
        yield _method("def stubs(self, kit)", joined(body), guess if stubs else "")
    if lists_effects:
        guess = (
            "the test wrote nothing that tenantkit can see, so each completed step counts as one "
            "effect. That finds lost steps. To find doubled ones, list what your stores hold."
        )
        yield _method("def effects(self)", Code(_EFFECTS), guess)


def _world(reading: Reading, statements: Sequence[Code], methods: Code) -> list[Code]:
    """Each object is made before the first statement that needs it."""
    lines = [
        line
        for one in (*statements, Code("", methods.needs))
        for line in (*one.lines("world"), *(one.lines("local") if one.text else ()), one.text)
    ]
    body = Code("\n".join(filter(None, dict.fromkeys(lines))), joined(statements).needs)
    if not (body.text or body.uses("unknown")):
        return []
    body, is_async = Code(body.text or "pass", body.without("local").needs), "await " in body.text
    if "stack.enter_" in body.text:
        stack = reading.names.imported("contextlib", "AsyncExitStack" if is_async else "ExitStack")
        inner = indented(fill("{}\nyield", body))
        body = fill("{}with {}() as stack:\n{}", "async " * is_async, stack, inner)
    return [_method(f"{'async ' * is_async}def world(self, folder)", body)]


def _file(reading: Reading, body: Code, source: str, has_time_limit: bool) -> str:
    skip = [Code('"act_as": "add the entry points by which a tenant reaches a case"')]
    if not reading.tenancy.locators:
        skip.append(Code('"tenant_of": "no field holds the tenant"'))
    skipped = fill("skip = {}", listing("{", skip, "}"))
    blocks = [fill("class Platform(tenantkit.Adapter):\n{}", indented(body))]
    if has_time_limit:
        note = comment("A rule runs many scenarios, and each of its waits has a limit of its own.")
        mark = fill("pytestmark = {}.mark.timeout(0)", reading.names.imported("pytest"))
        blocks.insert(0, fill("{}\n{}", note, mark))
    if given := body.lines("fixture"):
        pairs = listing("{", (fill("{}: {}", literal(name), name) for name in given), "}")
        fixture = fill(
            "@{}.fixture\ndef adapter({}):\n{}",
            reading.names.imported("pytest"),
            ", ".join(given),
            indented(fill("platform = Platform()\nplatform.given = {}\nreturn platform", pairs)),
        )
        note = comment("These fixtures outlast a scenario: have `world` empty what they store.")
        blocks += [fill("{}\n{}", note, fixture), fill(_SUITES, indented(skipped), "    pass")]
    else:
        own = Code("adapter = Platform()")
        blocks.append(fill(_SUITES, indented(joined([own, skipped])), indented(own)))
    code = joined(blocks, "\n\n\n")
    head = comment(f"An adapter drafted from {source}. Check each line that is marked.")
    return f"{head}\n\n{_imports(code)}\n\n\n{code.text}\n"


def _imports(code: Code) -> str:
    plain, names = {"import tenantkit"}, defaultdict[str, set[str]](set)
    for line in code.lines("import"):
        if line.startswith("from") and "#" not in line:
            module, _, name = line.partition(" import ")
            names[module].add(name)
        else:
            plain.add(line)
    grouped = (f"{module} import {', '.join(sorted(names[module]))}" for module in sorted(names))
    return "\n".join([*sorted(plain), *grouped])


def _method(head: str, body: Code, guess: str = "") -> Code:
    whole = _with_gaps(joined([*body.lines("local"), body.without("local")]))
    marks = [_marked(CONFIRM, guess)] if guess else []
    head = f"async {head}" if "await " in whole.text and head.startswith("def ") else head
    return fill("{}:\n{}", head, indented(joined([*marks, whole])))


def _with_gaps(code: Code) -> Code:
    gaps = (_marked(TODO, f"fill in {what}.") for what in code.lines("unknown"))
    return joined([*gaps, code.without("unknown")])


def _with(kind: str, line: str, body: Code) -> Code:
    """With a variable that comes before all else, if the body reads it."""
    if not any(need.kind == kind for need in body.needs):
        return body
    return Code(body.text, (*Code("").needing("local", line).needs, *body.needs))


def _once(seeds: Sequence[Code]) -> Iterator[Code]:
    """Some rules start a case twice."""
    if seeds:
        body = indented(joined([fill("self.stored.add({})", CASE_ID), *seeds]))
        yield fill("if {} not in self.stored:\n{}", CASE_ID, body).needing(
            "world", "self.stored = set()"
        )


def _for_tenants(seed: Code) -> Code:
    return fill("for tenant in self.tenants:\n{}", indented(seed)) if seed.uses("tenant") else seed


def _marked(mark: str, text: str) -> str:
    return comment(mark.removeprefix("# ") + text)
