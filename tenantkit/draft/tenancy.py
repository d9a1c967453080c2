"""Guessing from one run where the tenant's id lives, and listing where its data went."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tenantkit.checks.owners import addressed_steps, start_envelope
from tenantkit.draft.code import Code, called, comment, fill, indented, joined, listing, literal
from tenantkit.draft.policy_fit import Candidates, looks_like_an_id
from tenantkit.draft.stand_ins import TENANT, UUID
from tenantkit.model.history import Run
from tenantkit.model.locator import Locator
from tenantkit.model.outside import OutsideCall, address_of
from tenantkit.model.trace import Trace
from tenantkit.model.withholding import digest_of

_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


@dataclass(frozen=True)
class Tenancy:
    """How a run names its tenant."""

    tenant_id: str | int | None = None
    locators: Sequence[Code] = ()
    shared: Collection[str] = ()

    @property
    def is_a_name(self) -> bool:
        """Whether any word will do for an id."""
        text = str(self.tenant_id)
        return not (text.isdecimal() or UUID.fullmatch(text))

    @property
    def of_any_tenant(self) -> Code:
        """The id of `tenant`, as text."""
        return TENANT if self.is_a_name else Code("str(tenant.ids[0])", TENANT.needs)

    def tenants(self, seen: Sequence[str]) -> Code:
        """Two tenants, with the ids that were `seen` as far as those go."""
        names = list(dict.fromkeys([*(seen if self.is_a_name else ()), "acme", "globex"]))[:2]
        is_number = str(self.tenant_id).isdecimal()
        spare = [f"{n}00{n}" if is_number else f"{n * 8}-0000-4000-8000-{n * 12}" for n in "12"]
        ids = [literal(int(one) if is_number else one) for one in dict.fromkeys([*seen, *spare])]
        more = [[] if self.is_a_name else [("ids", fill("[{}]", one))] for one in ids]
        pairs = zip(names, more, strict=False)
        return listing(
            "[", (called("tenantkit.Tenant", literal(n), named=m) for n, m in pairs), "]"
        )


def tenancy_of(run: Run, trace: Trace, parameters: Mapping[str, Sequence[str]]) -> Tenancy:
    """`parameters` has the names of each workflow's and activity's arguments."""
    start = start_envelope(run)
    fit = Candidates(trace.runs).fit([trace])
    found = (Locator.parse(one).find(start) for one in fit.locators)
    tenant_id = next((one for one in found if isinstance(one, str | int)), None)
    locators = [literal(one) for one in fit.locators] if tenant_id is not None else []
    if tenant_id is None:
        given = zip(parameters.get(run.workflow_type, ()), start.args, strict=False)
        ids = (one for name, one in given if looks_like_an_id(name) and type(one) in (str, int))
        tenant_id = next(ids, None)
    if tenant_id is None:
        return Tenancy()
    locators += _bare_arguments(trace, tenant_id, parameters)
    locators += [literal(f"column:{name}") for name in _columns(trace, tenant_id)]
    return Tenancy(tenant_id, locators, sorted(set(fit.shared) - {run.workflow_type}))


def _bare_arguments(
    trace: Trace, tenant_id: object, parameters: Mapping[str, Sequence[str]]
) -> Iterator[Code]:
    """`input:0` would take any step's first argument for an id, so each step has its position."""
    steps = [envelope for run in trace.runs for _, envelope in addressed_steps(run)]
    positions = {
        step.name: at
        for step in steps
        for at, (name, one) in enumerate(
            zip(parameters.get(step.name, ()), step.args, strict=False)
        )
        if one == tenant_id and (isinstance(one, str) or looks_like_an_id(name))
    }
    if positions:
        pairs = (fill("{}: {}", literal(name), str(at)) for name, at in positions.items())
        yield fill("lambda sent: sent.args[{}[sent.name]]", listing("{", pairs, "}"))


def _columns(trace: Trace, tenant_id: object) -> list[str]:
    digest = digest_of(str(tenant_id))
    statements = (call for call in trace.outside_calls if call.kind == "sql")
    items = (item for call in statements for item in (*call.read, *call.written, *call.changed))
    names = {name for item in items for name, value in item.fields.items() if value == digest}
    is_telling = isinstance(tenant_id, str) and not tenant_id.isdecimal()
    return sorted(n for n in names if looks_like_an_id(n) or (is_telling and n.isidentifier()))


def is_remote(call: OutsideCall) -> bool:
    """Whether it went to another machine, or would have without the test's mocks."""
    address = address_of(call.destination)
    return bool(address) and not _LOOPBACK.fullmatch(address)


def destinations_of(trace: Trace, hidden: Collection[str]) -> Code | None:
    """A path may hold a credential, and a host may come from a payload: `hidden` has those."""
    lines: dict[str, None] = {}
    for call in (call for call in trace.outside_calls if call.kind != "file"):
        scheme = call.destination.partition("://")[0]
        host = re.sub(r":\d+$", "", address_of(call.destination))
        if is_remote(call) and any(host in text or text in host.split(".") for text in hidden):
            host = "HOST"
        pattern = host if call.kind == "connection" else f"{scheme}://{host or '/*'}"
        line = f"tenantkit.Destination({literal(pattern).text}),"
        lines[comment(line) if is_remote(call) else line] = None
    return fill("[\n{}\n]", indented(joined(sorted(lines)))) if lines else None
