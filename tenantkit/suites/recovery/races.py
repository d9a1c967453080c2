"""Two cases of one tenant that take turns at their outside calls, against the same two in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.comparison import Usual, check_unchanged
from tenantkit.checks.recovery.stores import compare_stores
from tenantkit.checks.recovery.survival import has_succeeded
from tenantkit.model.fault import HARMLESS, Fault
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.suites.engine.fault_names import as_code
from tenantkit.suites.engine.lab import Lab, NotChecked

__tracebackhide__ = True

_KEYS = ("case-1", "case-2")
_MOST_RUNS_IN_TURN = 6
_LIKELY = (
    "a step reads, and then writes what it worked out, while another case does the same. Use one "
    "statement, a unique key or a lock"
)


async def try_two_cases_at_once(lab: Lab) -> None:
    """What depends on which case comes first is left out, so a finding fits neither order."""
    if not (await lab.baseline(lab.tenants[0])).can_take_turns:
        raise NotChecked("no step was seen to make an outside call")
    lab.topics.add("recovery")
    fault = Fault("interleave")
    when = f"two cases of {lab.tenants[0].name} at once, with {as_code([fault])}"
    trace = await _run(lab, [_KEYS], when, fault)
    in_turn: list[Trace] = []
    for number in range(_MOST_RUNS_IN_TURN):
        keys = _KEYS[:: -1 if number % 2 else 1]
        in_turn.append(await _run(lab, [[key] for key in keys], "two cases in turn"))
        if (verdict := _judge(lab, in_turn, trace)) and not verdict.findings:
            break
    if verdict is None:
        raise NotChecked("a case that runs beside another of its tenant's has another outcome")
    lab.add(replace(verdict, examined={**verdict.examined, "runs": len(_KEYS)}), when=when)


def _judge(lab: Lab, in_turn: Sequence[Trace], trace: Trace) -> Verdict | None:
    tenant = lab.tenants[0].name
    if not all(map(Usual(in_turn, lab.policy, tenant).ends_alike, trace.cases)):
        return None  # A platform may rightly merge such cases, or skip one.
    if lab.has("effects"):
        code, when = "recovery/unexpected-effect", "with two cases at once"
        return check_unchanged(
            in_turn, trace, lab.policy, tenant=tenant, code=code, when=when, likely=_LIKELY
        )
    verdict = compare_stores(in_turn, trace, lab.policy).verdict
    return replace(verdict, findings=tuple(replace(f, likely=_LIKELY) for f in verdict.findings))


async def _run(lab: Lab, batches: Sequence[Sequence[str]], when: str, *faults: Fault) -> Trace:
    async with lab.scenario(when=when, reconciles=False) as kit:
        kit.inject(*faults)
        for keys in batches:
            runs = [await answer_or_refusal(kit.start(lab.tenants[0], key)) for key in keys]
            await lab.complete_all(kit, [run for run in runs if not isinstance(run, Exception)])
        await lab.reconcile(kit)
        await kit.settle()
        if not lab.has("effects"):
            await take_inventory(kit)
    trace = kit.trace
    if len({c.workflow for c in trace.cases if has_succeeded(c)}) < len(_KEYS):
        raise NotChecked(f"with {when}, they did not both succeed as workflows of their own")
    if any(f.kind not in HARMLESS for f in trace.faults) and not _went_smoothly(trace):
        raise NotChecked("a pause held up a lock, and a step failed over that")
    return trace


def _went_smoothly(trace: Trace) -> bool:
    return all(call.status in ("completed", "handed-off") for call in trace.calls)
