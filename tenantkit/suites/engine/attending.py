"""Giving cases the messages that they wait for: a decision, and the adapter's `finish`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.adapter import Adapter, StepRef, provides
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.controls.cases import (
    has_ended,
    has_lost_a_task,
    is_answered,
    is_recovering,
    opens_review,
)
from tenantkit.runtime.controls.hooks import call_as_owner
from tenantkit.runtime.controls.records import count_fired_faults
from tenantkit.runtime.controls.waits import (
    advance_until,
    on_close,
    refresh_histories,
    until_sent,
)
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.polling import has_begun, watching_for_leaks

__tracebackhide__ = True


@dataclass
class Sent:
    """What a case has been sent."""

    kit: Harness | None = None
    decision: asyncio.Future[Any] | None = None
    """Its answer may come as late as the case's end."""
    may_decide_again: bool = False
    """Whether a fault held the case up, so that it may rightly have refused the decision."""
    finish: bool = False


class Attendant:
    """Sends each case what it needs, once, and when it needs it."""

    adapter: Adapter
    tenants: list[Tenant]
    baselines: dict[tuple[str, bool], Baseline]
    _messages: WeakKeyDictionary[CaseHandle, Sent]

    def case_options(self, *, review: bool) -> dict[str, Any]:
        """The options of an ordinary case, or of one that needs a review."""
        return dict(self.adapter.reviews.options) if review and self.adapter.reviews else {}

    @property
    def can_review(self) -> bool:
        """Whether the adapter can take a case through a review."""
        return self.adapter.reviews is not None and provides(self.adapter, "decide")

    async def await_answers(self, runs: Iterable[CaseHandle]) -> None:
        """Wait for the answers to the decisions of those cases that have ended."""
        for run in runs:
            if (decision := self._sent(run).decision) and has_ended(run):
                await decision

    def cases_in(self, kit: Harness) -> list[CaseHandle]:
        """The cases of this scenario that were sent a decision."""
        return [run for run, sent in self._messages.items() if sent.kit is kit]

    def _sent(self, run: CaseHandle) -> Sent:
        return self._messages.setdefault(run, Sent())

    def awaits_decision(self, run: CaseHandle) -> bool:
        """Whether the case's review is open, and `send_decision` has not answered it."""
        if not self.is_reviewed(run):
            return False
        sent = self._sent(run)
        if sent.decision is None:
            return has_begun(run, opens_review(run)) and not has_lost_a_task(run)
        is_refused = sent.decision.done() and sent.decision.result() is not None
        return is_refused and self._sent(run).may_decide_again and not is_recovering(run)

    async def send_decision(self, kit: Harness, run: CaseHandle, approve: bool = True) -> None:
        """Decide a review. The answer, which may need a held step, is awaited as the case ends."""
        self._sent(run).may_decide_again = self._sent(run).decision is None and is_recovering(run)
        self._sent(run).kit = kit
        self._sent(run).decision = task = await self.sending(kit, run.decide(approve))
        on_close(kit, lambda: _abandon(task))
        if task.done():
            task.result()

    async def _attend_until(
        self, kit: Harness, run: CaseHandle, beside: Sequence[CaseHandle], done: Callable[[], bool]
    ) -> None:
        """Move time for one case, until it has had all its messages and so have the others."""
        cap = self.adapter.concurrency

        def needs_finish(one: CaseHandle) -> bool:
            is_due = provides(self.adapter, "finish") and not self._sent(one).finish
            is_queued = one is not run and cap is not None and _is_queued(one, run, cap.step)
            return (
                is_due
                and not is_queued
                and bool(self._sent(one).decision or not self.is_reviewed(one))
            )

        def in_need() -> list[CaseHandle]:
            cases = (one for one in (*beside, *[run] * (not done())) if not has_ended(one))
            return [one for one in cases if self.awaits_decision(one) or needs_finish(one)]

        while True:
            await kit.settle()
            if count_fired_faults(kit):
                await refresh_histories(kit)
            if needy := in_need():
                for one in needy:
                    decides = self.awaits_decision(one)
                    await (self.send_decision(kit, one) if decides else self.finish(kit, one))
                continue
            if done() or has_ended(run):
                return
            if not any(self._will_need_more(one) for one in (run, *beside)):
                return
            with watching_for_leaks(kit, run, self.tenants, self.baselines.values()):
                if await advance_until(run, lambda: done() or has_ended(run) or bool(in_need())):
                    return

    def _will_need_more(self, run: CaseHandle) -> bool:
        lacks_finish = provides(self.adapter, "finish") and not self._sent(run).finish
        lacks_decision = self.is_reviewed(run) and (
            not self._sent(run).decision or self._sent(run).may_decide_again
        )
        return not has_ended(run) and (lacks_finish or lacks_decision)

    async def finish(self, kit: Harness, run: CaseHandle) -> None:
        """Call the adapter's `finish` once the case is idle, unless it has ended by then."""
        if not provides(self.adapter, "finish") or self._sent(run).finish:
            return
        self._sent(run).finish = True
        await kit.settle()
        if is_answered(run):
            return
        try:
            if (await run.handle.describe()).status == WorkflowExecutionStatus.RUNNING:
                await call_as_owner(run, kit.adapter.finish, run)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise

    async def sending(self, kit: Harness, request: Any) -> asyncio.Future[Any]:
        """Send a request whose answer may have to wait for time to move, or for a worker."""
        task: asyncio.Future[Any] = asyncio.ensure_future(request)
        await until_sent(kit, task)
        return task

    async def alongside(self, task: asyncio.Future[Any], work: Any) -> Any:
        """Await the work, and then the task. The task is cancelled if the work fails."""
        try:
            result = await work
            await task
            return result
        finally:
            await _abandon(task)

    def is_reviewed(self, run: CaseHandle) -> bool:
        """Whether the case was started so as to need a review."""
        wanted = self.case_options(review=True)
        return self.can_review and all(run.case.options.get(k) == v for k, v in wanted.items())


async def _abandon(task: asyncio.Future[Any]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def _is_queued(one: CaseHandle, ahead: CaseHandle, capped: StepRef) -> bool:
    """Whether a case may still be waiting for a permit that the other has."""
    own, other = one.case.tenant, ahead.case.tenant
    shares_cap = (own.cap_group or own.name) == (other.cap_group or other.name)
    return shares_cap and bool(own.max_concurrent) and not has_begun(one, capped)
