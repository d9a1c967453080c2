"""After a fault, the permits and reservations of the cases that have ended are back."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from tenantkit.adapter import provides
from tenantkit.checks.budget.check import check_reservations
from tenantkit.checks.concurrency.check import check_refill
from tenantkit.model.errors import NeedsTimeSkipping
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.cases import started_cases
from tenantkit.runtime.controls.disturbances import disarm_faults
from tenantkit.runtime.controls.hooks import freeze_effects
from tenantkit.runtime.controls.records import mark
from tenantkit.runtime.harness import Harness
from tenantkit.suites.concurrency.contention import deadlock_in
from tenantkit.suites.concurrency.permits import cap_groups, fill, take_every_permit
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.load import POLLS

_SMALL_CAP = 3
_LARGEST_CAP_KEPT = 20
_LARGEST_CAP_FILLED = 100
_UNPROVEN = {
    "concurrency/permit-leak": (
        "concurrency/cap-never-reached",
        "`concurrency.step` is not run under the permit, or max_concurrent is not the real cap",
    ),
    "budget/overcharged": (
        "budget/no-evidence",
        "`budget.costs` lacks a step, or spent() is wrong",
    ),
    "budget/undercounted": ("budget/no-evidence", "spent() is wrong"),
}


def ledgers_judged_after(lab: Lab, steps: Sequence[str], lost: Sequence[str]) -> tuple[bool, bool]:
    """Whether reservations, and permits, must be back although these steps failed permanently.

    A step that comes after one that needs them may be the one that gives them back.
    """

    def must_be_back(guarded: Sequence[object]) -> bool:
        first = next((n for n, step in enumerate(steps) if step in guarded), len(steps))
        return all(step in (*steps[:first], *guarded) for step in lost)

    costs, capped = lab.policy.costs, lab.policy.capped_step
    counts_money = bool(costs) and provides(lab.adapter, "spent")
    return counts_money and must_be_back([*costs]), bool(capped) and must_be_back([capped])


class Leftovers:
    """Looks at the ledgers as a scenario ends, and judges them once it has a trace."""

    def __init__(self, lab: Lab, tenants: Sequence[Tenant]) -> None:
        self.began: int | None = None
        """The place in the trace's order from which its cases are only probes."""
        self._lab = lab
        self._tenants = tenants
        self._refills: list[tuple[list[Tenant], int]] = []
        self._everyone = lab.tenants

    async def tenants(self) -> list[Tenant]:
        """All tenants, for the scenario. A large cap is slow to fill, so it is made small."""
        lab = self._lab
        large = [g for g in self._groups() if (g[0].max_concurrent or 0) > _LARGEST_CAP_KEPT]
        caps = {t.name: {"max_concurrent": max(_SMALL_CAP, len(g))} for g in large for t in g}
        changed = lab.changed(caps)

        async def is_obeyed(own: Lab) -> bool:
            cap = own.adapter.concurrency
            assert cap is not None
            group = [tenant for tenant in changed if tenant.name in {t.name for t in large[0]}]
            async with own.scenario(tenants=changed, reconciles=False, max_attempts=POLLS) as kit:
                kit.stub(cap.step).holds()
                runs = await fill(kit, group, over=1)
                await kit.advance(cap.admit_within)
                return sum(bool(run.calls(cap.step)) for run in runs) == group[0].max_concurrent

        if large:
            with contextlib.suppress(NeedsTimeSkipping):
                if (await lab.run_once(("small caps", *caps), is_obeyed))[1]:
                    self._everyone = changed
        return self._everyone

    async def probe(self, kit: Harness, lost_steps: Sequence[str] = ()) -> None:
        """`lost_steps` failed permanently. If they do the releasing, no release is expected."""
        lab = self._lab
        groups = self._groups()
        counts_money = bool(lab.policy.costs) and provides(lab.adapter, "spent")
        if not (groups or counts_money):
            return
        await kit.settle()
        if not all(started.has_ended for started in started_cases(kit)):
            return
        disarm_faults(kit)
        await freeze_effects(kit)
        self.began = mark(kit)
        steps = lab.baselines[self._tenants[0].name, False].steps
        judges_money, judges_permits = ledgers_judged_after(lab, steps, lost_steps)
        if judges_money:
            lab.topics.add("budget")
            await kit.checkpoint()
        if judges_permits:
            for group in groups:
                await self._refill(kit, group)

    async def verdict(self, trace: Trace) -> Verdict:
        """What is as wrong after a clean case is the adapter's mistake, and accuses nobody."""
        verdict = self._judge(trace)
        if not verdict.findings:
            return verdict
        is_short = any(finding.code == "concurrency/permit-leak" for finding in verdict.findings)
        if is_short and (deadlock := await deadlock_in(self._lab)):
            others = (f for f in verdict.findings if f.code != "concurrency/permit-leak")
            return dataclasses.replace(verdict, findings=(*deadlock.findings, *others))
        names = tuple(tenant.name for tenant in self._tenants)
        _, control = await self._lab.run_once(("leftovers", names), self._after_clean_cases)
        findings = [
            dataclasses.replace(
                finding,
                code=_UNPROVEN[finding.code][0],
                message=f"even after a clean case, {finding.message}",
                severity="inconclusive",
                likely=_UNPROVEN[finding.code][1],
                places=(),
            )
            for finding in (control.findings if control else ())
        ]
        unproven = {finding.code for finding in findings}
        findings += (f for f in verdict.findings if _UNPROVEN[f.code][0] not in unproven)
        return dataclasses.replace(verdict, findings=tuple(findings))

    def _groups(self) -> list[list[Tenant]]:
        """Those of the disturbed tenants, with the caps that they have in the scenario."""
        lab, now = self._lab, {tenant.name: tenant for tenant in self._everyone}
        groups = (g for g in cap_groups(lab) if lab.policy.capped_step and {*g} & {*self._tenants})
        return [[now[tenant.name] for tenant in group] for group in groups]

    async def _refill(self, kit: Harness, group: list[Tenant]) -> None:
        lab, uncounted = self._lab, f"{group[0].name}'s permits were not counted after the fault"
        if (group[0].max_concurrent or 0) > _LARGEST_CAP_FILLED:
            lab.missed(
                f"{uncounted}: its cap is over {_LARGEST_CAP_FILLED}, and could not be lowered",
                "have the platform take each cap from `self.tenants`, or use a smaller one",
            )
            return
        lab.topics.add("concurrency")
        try:
            self._refills.append((group, await take_every_permit(lab, kit, group)))
        except NeedsTimeSkipping:
            lab.missed(
                f"{uncounted}: some are still taken, and this server cannot skip time",
                "run it on the time-skipping server",
            )

    def _judge(self, trace: Trace) -> Verdict:
        policy = dataclasses.replace(self._lab.policy, tenants=self._everyone)
        parts = [check_reservations(trace, policy)] if trace.checkpoints else []
        parts += (
            check_refill(trace, policy, tenants=[t.name for t in group], after=began)
            for group, began in self._refills
        )
        return Verdict.merged("recovery", parts)

    async def _after_clean_cases(self, lab: Lab) -> Verdict:
        control = Leftovers(lab, self._tenants)
        await lab.baseline(self._tenants[0])
        async with lab.scenario(tenants=await control.tenants(), reconciles=False) as kit:
            for tenant in self._tenants:
                await lab.run_case(kit, tenant)
            await lab.reconcile(kit)
            await control.probe(kit)
        return control._judge(kit.trace)
