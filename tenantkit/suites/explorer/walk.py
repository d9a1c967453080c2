"""Taking one case along one path, and seeing where else it could have gone."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from temporalio import activity, client, worker

from tenantkit.adapter import Adapter, as_step, provides
from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.steps import is_step
from tenantkit.contracts.validate import result_problem
from tenantkit.contracts.variations import changed, variations
from tenantkit.coverage.transitions import BEGINNINGS, ENDINGS
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Trace
from tenantkit.runtime.controls.cases import has_ended
from tenantkit.runtime.controls.hooks import call_as_owner
from tenantkit.runtime.controls.platform import types_of
from tenantkit.runtime.controls.records import acting_tenant
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import numbered
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.explorer.choices import Choice, Fork, Path

__tracebackhide__ = True

REVIEW, FINISH, SILENCE = "review", "finish", "silence"
_APPROVALS, _LATE = ("approve", "approve late"), ("approve late", "deny late")
_MAX_REVIEWS = 10
# The activity that opens a review either returns, or is left for the reviewer to complete.
_OPEN = ("completed", "handed-off")
_PAST_THE_DEADLINE = timedelta(seconds=1)


class Steering(client.Interceptor, worker.Interceptor):
    """Changes results once the real activities have run, so that their effects still happen."""

    def __init__(self, path: Path) -> None:
        self._choices = [choice for choice in path.choices if choice.kind == "result"]
        self._uses: dict[tuple[str | None, str], list[tuple[str | None, str]]] = {}

    def installed_in(self, adapter: Adapter) -> Adapter:
        """A copy of the adapter whose workers run under this interceptor."""
        options = dict(adapter.client_options)
        options["interceptors"] = [*options.get("interceptors", ()), self]
        steered = copy.copy(adapter)
        if isinstance(getattr(type(adapter), "client_options", None), property):
            steered.__class__ = type(
                type(adapter).__name__, (type(adapter),), {"client_options": {}}
            )
        steered.client_options = options
        return steered

    def choices_here(self) -> list[Choice]:
        """The changes for the activity that is running. Each tenant counts its own uses."""
        info = activity.info()
        uses = self._uses.setdefault((acting_tenant(), info.activity_type), [])
        if (use := (info.workflow_run_id, info.activity_id)) not in uses:
            uses.append(use)
        here = (info.activity_type, uses.index(use) + 1)
        return [choice for choice in self._choices if (choice.step, choice.nth) == here]

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Steered(next, self)


class _Steered(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, steering: Steering) -> None:
        super().__init__(next)
        self._steering = steering

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        choices = self._steering.choices_here()
        result = await self.next.execute_activity(input)
        for choice in choices:
            # Another tenant's result may lack the part, or its type may refuse the change.
            with contextlib.suppress(Exception):
                result = changed(result, choice.spot, choice.value)
        return result


class Walk:
    """One tenant's case on one path."""

    def __init__(self, lab: Lab, kit: Harness, path: Path, tenant: Tenant) -> None:
        self._lab = lab
        self._kit = kit
        self._path = path
        self._tenant = tenant
        self._waits = {(c.step, c.nth): c.value for c in path.choices if c.kind == "wait"}
        self._reviews: list[Call] = []
        self._needs_finish = self._was_refused = False

    @property
    def is_silent(self) -> bool:
        """Whether some wait gets nothing, so that the case may correctly wait forever."""
        return SILENCE in self._waits.values() or self._was_refused

    async def go(self) -> bool:
        """Start the case and take it as far as it goes. False if it never ends."""
        kit, lab = self._kit, self._lab
        for choice in self._path.choices:
            if choice.kind == "failure":
                name = self._tenant.name
                kit.inject(Fault("fail-for-good", choice.step, tenant=name, nth=choice.nth))
        run = await kit.start(self._tenant, **self._path.options)
        is_for_review = lab.can_review and self._path.options == lab.case_options(review=True)
        self._needs_finish = provides(kit.adapter, "finish") and not is_for_review
        if self._needs_finish and (FINISH, 1) not in self._waits:
            await self._finish(run)
        return await self._through_reviews(run)

    def forks(self, trace: Trace) -> list[Fork]:
        """The steps and waits that the case went through, in order."""
        case = next(case for case in trace.cases if case.tenant == self._tenant.name)
        # Keyed by first attempt, holding the last.
        uses = {call.use: call for call in trace.calls_of(case)}
        sources = _sources(trace)
        reviews = [call.use for call in self._reviews]
        forks = []
        if self._needs_finish:
            silence = Choice(kind="wait", step=FINISH, value=SILENCE)
            forks.append(Fork(FINISH, 1, frozenset(), [silence]))
        for call, nth in numbered(uses.values()):
            choices = [*self._results(call, nth), Choice(kind="failure", step=call.name, nth=nth)]
            after = sources.get(call.use, frozenset())
            forks.append(Fork(call.name, nth, after, choices))
            if call.use in reviews:
                nth = reviews.index(call.use) + 1
                answers = [
                    Choice(kind="wait", step=REVIEW, nth=nth, value=a) for a in self._answers
                ]
                forks.append(Fork(REVIEW, nth, after, answers))
        return forks

    @property
    def _answers(self) -> list[str]:
        reviews = self._kit.adapter.reviews
        late = _LATE if reviews and reviews.deadline else ()
        return ["deny", SILENCE, *late]

    async def _finish(self, run: CaseHandle) -> None:
        """On another path the case may have ended, or may refuse the message or fail at it.

        Its sender then tries again. If that fails too, the case may rightly wait for another.
        """
        if not self._path.choices:
            await self._lab.finish(self._kit, run)
            return
        for _ in range(2):
            await self._kit.settle()
            answer = await answer_or_refusal(call_as_owner(run, self._kit.adapter.finish, run))
            self._was_refused = isinstance(answer, Exception)
            if not self._was_refused:
                return

    async def _through_reviews(self, run: CaseHandle) -> bool:
        kit, lab, reviews = self._kit, self._lab, self._kit.adapter.reviews
        if reviews is None or not lab.can_review:
            return await run.ends()
        opened = as_step(reviews.opened)

        def opens_another(call: Call) -> bool:
            seen = any(c.use == call.use for c in self._reviews)
            return not seen and is_step(call, opened) and call.status in _OPEN

        reached = await run.reaches(opens_another)
        while reached and len(self._reviews) < _MAX_REVIEWS:
            self._reviews.append(run.calls(opens_another)[0])
            answer = self._waits.get((REVIEW, len(self._reviews)), "approve")
            if answer in _LATE and reviews.deadline:
                await kit.advance(reviews.deadline + _PAST_THE_DEADLINE)
            if answer == SILENCE:
                reached = await run.reaches(opens_another)
            else:
                sent = await lab.sending(kit, run.decide(answer in _APPROVALS))
                if self._path.fails_a_step:
                    await kit.settle()
                    if sent.done() and sent.result() and not has_ended(run):
                        sent = await lab.sending(kit, run.decide(answer in _APPROVALS))
                if not self._needs_finish:  # A reviewed case gets its `finish` after the decision.
                    await lab.finish(kit, run)
                reached = await lab.alongside(sent, run.reaches(opens_another))
        return await run.ends()

    def _results(self, call: Call, nth: int) -> Iterator[Choice]:
        if call.status != "completed":
            return
        signature, converter = types_of(self._kit, call)
        seed = f"{self._kit.settings.seed}/{call.name}"
        for spot, value in variations(call.result, signature and signature.return_type, seed):
            try:
                result = changed(call.result, spot, value)
            except Exception:
                continue  # The type's own validation refuses it, so no activity can return it.
            if signature is None or result_problem(result, signature, converter) is None:
                yield Choice(
                    kind="result", step=call.name, nth=nth, spot=spot, value=value, result=result
                )


def _sources(trace: Trace) -> dict[tuple[str, str], frozenset[str]]:
    """For each use of an activity, the steps that ended since its run last started a step."""
    sources = {}
    for run in trace.runs:
        ended, is_stale = {run.workflow_type}, False
        for event in run.events:
            if event.kind in BEGINNINGS or event.local:
                sources[run.run_id, event.step_id], is_stale = frozenset(ended), True
            if event.kind in ENDINGS or event.local:
                ended, is_stale = {event.name} if is_stale else {*ended, event.name}, False
    return sources
