"""Giving cases the messages that they wait for: a decision, and the adapter's `finish`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.adapter import Adapter, StepRef, provides
from tenantkit.model.errors import PROGRAMMING_ERRORS, TenantkitError
from tenantkit.model.tenant import Tenant, cap_of
from tenantkit.runtime.controls.cases import (
    has_ended,
    has_lost_a_task,
    is_answered,
    is_recovering,
    opens_review,
)
from tenantkit.runtime.controls.hooks import call_as_owner
from tenantkit.runtime.controls.records import count_fired_faults, unfired_faults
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
from tenantkit.unpatched import asyncio

__tracebackhide__ = True


Visit = Callable[[CaseHandle], Awaitable[None]]


@dataclass
class _Sent:
    """What a case has been sent."""

    kit: Harness | None = None
    decision: asyncio.Future[Any] | None = None
    """Its answer may come as late as the case's end."""
    may_decide_again: bool = False
    """Whether a fault may lead the case to refuse the decision, or to fail at it."""
    finish: bool = False
    finish_was_refused: bool = False
    expects_review: bool = False


def never() -> bool:
    """A condition that is never met."""
    return False


class Attendant:
    """Sends each case what it needs, once, and when it needs it."""

    adapter: Adapter
    tenants: list[Tenant]
    baselines: dict[tuple[str, bool], Baseline]
    _messages: WeakKeyDictionary[CaseHandle, _Sent]

    def case_options(self, *, review: bool) -> dict[str, Any]:
        """The options of an ordinary case, or of one that needs a review."""
        return dict(self.adapter.reviews.options) if review and self.adapter.reviews else {}

    @property
    def can_review(self) -> bool:
        """Whether the adapter can take a case through a review."""
        return self.adapter.reviews is not None and provides(self.adapter, "decide")

    @property
    def review_choices(self) -> tuple[bool, ...]:
        """The values of `review` that the adapter can start a case with, the ordinary one first."""
        return (False, True) if self.can_review else (False,)

    def is_reviewed(self, run: CaseHandle) -> bool:
        """Whether the case was started so as to need a review, or is expected to get one."""
        wanted = self.case_options(review=True)
        asked = all(run.case.options.get(name) == value for name, value in wanted.items())
        return self.can_review and (asked or self._sent(run).expects_review)

    def expect_review(self, run: CaseHandle) -> None:
        """Decide the case's review if one opens, though its options ask for none."""
        self._sent(run).expects_review = True

    async def attend(
        self,
        kit: Harness,
        run: CaseHandle,
        *,
        approve: bool = True,
        beside: Sequence[CaseHandle] = (),
        until: Callable[[], bool] = never,
        at_wait: Visit | None = None,
        is_held: Callable[[], bool] = never,
    ) -> None:
        """Move time for one case, until it has had all its messages and so have those beside it.

        Args:
            approve: The decision for this case. Those beside it are approved.
            until: Stop as soon as this holds, before the case is sent anything more.
            at_wait: Awaited whenever the case is idle, before it is sent anything or time moves.
                The case is then followed to its end.
            is_held: Whether the case is in a step that `at_wait` will release.
        """

        def in_need() -> list[CaseHandle]:
            cases = beside if until() else (*beside, run)
            return [
                one
                for one in cases
                if not has_ended(one)
                if self.awaits_decision(one) or self._awaits_finish(one, run)
            ]

        def stops() -> bool:
            return until() or has_ended(run) or is_held() or bool(in_need())

        while any(map(self._will_need_more, (run, *beside))) or (at_wait and not has_ended(run)):
            await kit.settle()
            if count_fired_faults(kit):
                await refresh_histories(kit)
            if at_wait and not has_ended(run):
                was_held = is_held()
                await at_wait(run)
                if was_held:
                    continue
            if needy := in_need():
                for one in needy:
                    if self.awaits_decision(one):
                        await self.send_decision(kit, one, approve or one is not run)
                    else:
                        await self.finish(kit, one)
                continue
            if until() or has_ended(run):
                return
            with watching_for_leaks(kit, run, self.tenants, self.baselines.values()):
                if await advance_until(run, stops):
                    return

    def awaits_decision(self, run: CaseHandle) -> bool:
        """Whether the case's review is open, and `send_decision` has not answered it."""
        if not self.is_reviewed(run):
            return False
        sent = self._sent(run)
        if sent.decision is None:
            return has_begun(run, opens_review(run)) and not has_lost_a_task(run)
        is_refused = sent.decision.done() and sent.decision.result() is not None
        return is_refused and sent.may_decide_again and not is_recovering(run)

    async def send_decision(self, kit: Harness, run: CaseHandle, approve: bool = True) -> None:
        """Decide a review. The answer, which may need a held step, is awaited as the case ends."""
        sent = self._sent(run)
        may_fail = any(fault.behaviour.ends_case for fault in unfired_faults(kit))
        sent.may_decide_again = sent.decision is None and (is_recovering(run) or may_fail)
        task = await self.sending(kit, run.decide(approve))
        sent.kit, sent.decision = kit, task
        on_close(kit, lambda: _abandon(task))
        if task.done():
            task.result()

    async def await_answer(self, run: CaseHandle) -> None:
        """Wait for the answer to the decision that the case was sent, if it was sent one."""
        if decision := self._sent(run).decision:
            await decision

    async def await_last_answers(self, kit: Harness) -> None:
        """Wait for the answers of the cases that have ended, so that the trace has them."""
        for run, sent in list(self._messages.items()):
            if sent.kit is kit and has_ended(run):
                await self.await_answer(run)

    async def finish(self, kit: Harness, run: CaseHandle) -> None:
        """Call the adapter's `finish` once the case is idle, unless it has ended by then.

        After a fault the case may rightly refuse it, or fail to handle it. Its sender would then
        try again, so it is due once more.
        """
        try:
            await self._send_finish(kit, run)
        except (TenantkitError, *PROGRAMMING_ERRORS):
            raise
        except Exception:
            if not count_fired_faults(kit):
                raise
            sent = self._sent(run)
            sent.finish, sent.finish_was_refused = sent.finish_was_refused, True

    async def _send_finish(self, kit: Harness, run: CaseHandle) -> None:
        if not self._lacks_finish(run):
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

    async def try_finish(self, kit: Harness, run: CaseHandle, *, may_repeat: bool = False) -> bool:
        """Call `finish` at a moment that it was not written for. Gives whether it raised."""
        task = await self.sending(kit, self._send_finish(kit, run))
        try:
            await self.alongside(task, kit.settle())
        except TenantkitError:
            raise
        except Exception:
            self._sent(run).finish = not may_repeat
            return True
        return False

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

    def _sent(self, run: CaseHandle) -> _Sent:
        return self._messages.setdefault(run, _Sent())

    def _lacks_finish(self, run: CaseHandle) -> bool:
        return provides(self.adapter, "finish") and not self._sent(run).finish

    def _awaits_finish(self, run: CaseHandle, ahead: CaseHandle) -> bool:
        cap = self.adapter.concurrency
        is_decided = self._sent(run).decision is not None or not self.is_reviewed(run)
        is_too_soon = self._sent(run).finish_was_refused and is_recovering(run)
        if is_too_soon or not (self._lacks_finish(run) and is_decided):
            return False
        return run is ahead or cap is None or not _is_queued(run, ahead, cap.step)

    def _will_need_more(self, run: CaseHandle) -> bool:
        sent = self._sent(run)
        lacks_decision = self.is_reviewed(run) and (not sent.decision or sent.may_decide_again)
        return not has_ended(run) and (self._lacks_finish(run) or lacks_decision)


async def _abandon(task: asyncio.Future[Any]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def _is_queued(one: CaseHandle, ahead: CaseHandle, capped: StepRef) -> bool:
    """Whether a case may still be waiting for a permit that the other has."""
    own, other = one.case.tenant, ahead.case.tenant
    return cap_of(own) == cap_of(other) and bool(own.max_concurrent) and not has_begun(one, capped)
