"""Following the tenant over hops that the adapter's case does not take by itself."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from temporalio.api.common.v1 import Payload

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.isolation.identity import steps_run_as_others
from tenantkit.checks.steps import ending
from tenantkit.model.fault import Fault
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.controls.disturbances import forge_headers
from tenantkit.runtime.controls.platform import calls_that_name
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.probes import reach_each, went_through

__tracebackhide__ = True


async def when_told_to_continue(lab: Lab) -> None:
    """Production suggests continue-as-new sooner or later, so what follows is a violation."""

    async def run(own: Lab) -> None:
        async with own.scenario("isolation") as kit:
            kit.inject(Fault("suggest-continue", nth=None))
            for tenant in own.tenants[:2]:
                await own.run_case(kit, tenant, review=own.can_review)
        for case in (case for case in kit.trace.cases if not went_through(case)):
            own.missed(
                f"{case.tenant}'s case was not followed to its end, since it is {ending(case)}",
                "state, or a message, that is lost when the workflow continues as new",
            )

    await lab.probe("isolation", "with continue-as-new suggested at each workflow task", run)


async def with_each_kind_of_call(lab: Lab, kit: Harness) -> None:
    """Production may never make such a call, so an interceptor that skips one only warns."""
    carries = await calls_that_name(kit, lab.tenants[0])
    if carries is None:
        return
    if not carries.get("start"):
        note = "other kinds of client call were not tried: no interceptor adds the start's header"
        lab.add(Verdict("isolation", notes=(note,)))
        return
    skipped = [kind for kind, does in carries.items() if not does]
    finding = Finding(
        "isolation/identity-lost",
        f"the client's interceptors put the tenant on a start, but not on: {', '.join(skipped)}",
        severity="warning",
        likely="a method that the outbound interceptor lacks; update-with-start has two headers",
    )
    # Where no message names its tenant, an API in front checks the caller, by design.
    is_uneven = bool(skipped) and any(carries.get(kind) for kind in ("signal", "query", "update"))
    findings = (finding,) if is_uneven else ()
    notes = (finding.message,) if skipped and not is_uneven else ()
    lab.add(Verdict("isolation", findings, {"kinds of client call": len(carries)}, notes))


async def under_another_header(lab: Lab, headers: Mapping[str, Payload]) -> None:
    """An API in front may stop such a message, so a handler that trusts it only warns."""
    owner, review = lab.tenants[0], lab.can_review
    clean = (await lab.baseline(owner, review=review)).trace
    names = [message.name for message in clean.messages if message.kind in ("signal", "update")]

    async def send(own: Lab, left: Sequence[str]) -> set[str]:
        forged: set[str] = set()

        def forge(tenant: str | None, name: str) -> Mapping[str, Payload]:
            if tenant != owner.name or (name in names and name not in left):
                return {}
            forged.add(name)
            return headers

        # The checks would take the forged message itself for a leak, so their verdicts stay apart.
        with own.apart(Keep.SCENARIOS) as apart:
            try:
                async with apart.scenario(reconciles=False) as kit:
                    forge_headers(kit, forge)
                    error = await answer_or_refusal(_send_messages(apart, kit))
                    if error and not forged:
                        raise error
            except RuleEnded:
                # A later request may wait for what a rightly ignored message would have done.
                failing = {f.code for v in apart.verdicts for f in v.findings if f.fails}
                if not forged or "hang/waits-forever" not in failing:
                    raise
            finally:
                found = (
                    f for s in apart.scenarios for f in steps_run_as_others(s.trace, own.policy)
                )
                own.add(Verdict("isolation", tuple(map(_as_warning, found))))
        return forged

    async def run(own: Lab) -> None:
        # What is left over is no target: an activity sends it, or it goes to a shared workflow.
        await reach_each(names, functools.partial(send, own))

    if headers:
        when = f"with {owner.name}'s messages sent under {lab.tenants[1].name}'s header"
        await lab.probe("isolation", when, run)


async def _send_messages(lab: Lab, kit: Harness) -> None:
    """A workflow that rightly ignores them never ends, so its end is not awaited."""
    run = await kit.start(lab.tenants[0], **lab.case_options(review=lab.can_review))
    await lab.attend(kit, run)
    await lab.await_answer(run)
    await lab.finish(kit, run)
    await kit.settle()


def _as_warning(finding: Finding) -> Finding:
    return replace(
        finding,
        message=f"a handler runs as its message's sender: {finding.message}",
        severity="warning",
        likely="take the tenant from the workflow's start, and refuse a message that names another",
    )
