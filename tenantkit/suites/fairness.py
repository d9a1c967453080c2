"""The fairness suite."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial

from tenantkit.checks.evidence import Evidence
from tenantkit.checks.fairness import SHARED_TASKS, check_dispatch, check_fairness_keys
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call
from tenantkit.runtime.controls.cases import queued_activities
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.suite import Suite, rule

_NOISY_CASES = 24
_QUIET_CASES = 2
# A tenant of several times another's weight rightly runs that many tasks first.
_WEIGHT_THAT_SHOWS = 4
_SETTING_UP = timedelta(hours=1)
_BACKLOG = Evidence(
    "tasks in a backlog",
    "fairness/no-backlog",
    "one tenant's cases did not build a backlog ahead of another's task",
    "a cap that the adapter does not take from the tenant, or cases that run one at a time",
    least=10,
)


class FairnessSuite(Suite):
    """One tenant's backlog on a shared task queue does not starve another's tasks."""

    needs = ("tenants",)
    _topic = "fairness"

    queues: Sequence[str] = ("*",)
    """Globs of the task queues on which the platform promises fairness."""

    def _own_problems(self) -> Iterator[str]:
        yield from super()._own_problems()
        globs = self.queues
        if not isinstance(globs, list | tuple) or not all(isinstance(g, str) for g in globs):
            yield "`queues` must list task queues or globs, such as ['shared-*']"

    @rule(sees=[SHARED_TASKS])
    async def test_every_task_has_its_tenants_key(self, lab: Lab) -> None:
        """Every tenant runs two cases, and one with a review if there are reviews.

        A failure names an activity that the server cannot tell from another tenant's. Give it, or
        its workflow, the tenant's id as its fairness key, or narrow the suite's `queues`.
        """
        async with lab.scenario(partial(check_fairness_keys, queues=self.queues)) as kit:
            for review, tenant in itertools.product((False, lab.can_review), lab.tenants):
                await lab.run_case(kit, tenant, review=review)

    @rule(sees=[_BACKLOG])
    async def test_a_backlog_does_not_starve_another_tenant(self, lab: Lab) -> None:
        """Each worker has one activity slot. One tenant's tasks pile up, and another's then join.

        A failure means that the server took them in the order of their arrival. Give them
        fairness keys, and on a cluster turn on `matching.enableFairness`.
        """
        if lab.skips_time:
            raise NotChecked(
                "the order of dispatch was not judged, since the time-skipping server ignores "
                "fairness keys: use --tenantkit-server dev"
            )
        clean = {tenant: await lab.baseline(tenant) for tenant in lab.tenants}
        # Only a case's first task on a queue can be made to wait while the slot is taken.
        firsts = {
            tenant: {_queue(c): c.name for c in reversed(own.uses) if c.kind == "activity"}
            for tenant, own in clean.items()
        }
        pairs = {
            queue: (noisy, quiet)
            for noisy, quiet in reversed(list(itertools.combinations(lab.tenants, 2)))
            for queue in firsts[noisy]
            if queue in firsts[quiet] and any(fnmatchcase(queue[1], glob) for glob in self.queues)
        }
        if not pairs:
            lab.inconclusive(SHARED_TASKS.code, SHARED_TASKS.lack, SHARED_TASKS.likely)
        for queue, (noisy, quiet) in pairs.items():
            is_favoured = (
                clean[noisy].fairness_weight > clean[quiet].fairness_weight * _WEIGHT_THAT_SHOWS
            )
            first, second = (quiet, noisy) if is_favoured else (noisy, quiet)
            await _behind_a_backlog(lab, first, second, queue, firsts[first][queue])


def _queue(call: Call) -> tuple[str, str]:
    return call.namespace, call.task_queue


async def _behind_a_backlog(
    lab: Lab, noisy: Tenant, quiet: Tenant, queue: tuple[str, str], step: str
) -> None:
    roomy = {t.name: {"max_concurrent": _NOISY_CASES} for t in lab.tenants if t.max_concurrent}
    async with lab.scenario(tenants=lab.changed(roomy), activity_slots=1) as kit:
        hold = lab.hold(kit, step, _SETTING_UP)
        runs = [await kit.start(noisy) for _ in range(_NOISY_CASES)]
        await kit.settle()
        runs += [await kit.start(quiet) for _ in range(_QUIET_CASES)]
        await kit.settle()
        waiting = queued_activities(kit)
        hold.remove()
        await lab.complete_all(kit, runs)
    calls = [c for c in kit.trace.calls if c.attempt == 1 and c.use in waiting]
    backlog, others = (
        [call for call in calls if call.tenant == tenant.name and _queue(call) == queue]
        for tenant in (noisy, quiet)
    )
    if len(backlog) >= _BACKLOG.least and others:
        lab.add(check_dispatch(backlog, others))
