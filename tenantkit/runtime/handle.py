"""A test's grip on one case or workflow that it started."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from temporalio.client import WorkflowHandle

from tenantkit.adapter import Case, Decision, StepRef, as_step, provides
from tenantkit.adapter.base import hook_outline
from tenantkit.adapter.calling import answer_or_refusal, resolved
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.steps import is_step
from tenantkit.histories.sdk_objects import read_answer
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Value
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, DecisionRecord, Message
from tenantkit.runtime.cases import Cases, StartedCase
from tenantkit.runtime.observers.values import failure_values
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.attempts import acting
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.step_names import calls_at
from tenantkit.runtime.timing.driver import Unreached
from tenantkit.sdk.source_lines import definition_of

__tracebackhide__ = True


class CaseHandle:
    """Returned by `kit.start`. Every wait on it has a deadline."""

    handle: WorkflowHandle[Any, Any]
    """The SDK's own handle."""

    def __init__(self, scenario: Scenario, handle: WorkflowHandle[Any, Any], run: LiveRun) -> None:
        self.handle = handle
        self._scenario = scenario
        self._run = run
        self._cases = Cases(scenario)
        self._started: StartedCase | None = None
        self._action_names: list[str] | None = None

    @classmethod
    async def _of_case(cls, scenario: Scenario, cases: Cases, started: StartedCase) -> CaseHandle:
        assert started.handle is not None
        assert started.run is not None
        self, case = cls(scenario, started.handle, started.run), started.case
        self._cases, self._started = cases, started
        if inspect.iscoroutinefunction(scenario.adapter.act_as):  # actions() cannot await it.
            offered = await self._wait("act_as()", lambda: resolved(self._offer(case.tenant)))
            self._action_names = list(offered)
        return self

    @property
    def workflow_id(self) -> str:
        """The id of the case's workflow."""
        return self.handle.id

    @property
    def case(self) -> Case:
        """What the adapter was asked to start."""
        return self._record.case

    @property
    def path(self) -> list[str]:
        """The steps started so far by the run, its successors and its children, without retries."""
        return list({call.use: call.name for call in self.calls()}.values())

    def calls(self, step: StepRef | None = None) -> list[Call]:
        """This case's attempts, at one step or at all, in order."""
        return self._own(calls_at(self._scenario, step))

    async def result(self) -> Any:
        """The result or error of the workflow, or of the turn. Time moves only as it must."""
        if why := await self._run_out():
            await self._scenario.give_up_on(self._run, why)
        is_turn = self._started is not None and self._started.turn is not None
        return await self._wait("result()", self._record.result if is_turn else self.handle.result)

    async def ends(self) -> bool:
        """Move time as `result` does, but only say whether the case ended, in whatever way."""
        unreached = await self._run_out()
        if unreached is not None and self._started is not None:
            self._started.labels.add("gave-up" if unreached.gave_up else "stalled")
        return unreached is None

    async def reaches(self, step: StepRef) -> bool:
        """Move time until the case has begun this step, and settle. False if it never does."""
        scenario, wanted = self._scenario, as_step(step)

        def has_begun() -> bool:
            return any(is_step(call, wanted) for call in self.calls())

        async with scenario.watchdog.waiting(f"the wait for a step of {self.workflow_id}"):
            await scenario.driver.run_until(
                lambda: has_begun() or self._has_ended, self._run, settled=True
            )
        return bool(self.calls(step))

    async def reaches_review(self) -> bool:
        """Move time until the case's review is open, and settle. False if it never opens."""
        return await self.reaches(self._opens_review)

    async def query(self, query: Any, *args: Any, **options: Any) -> Any:
        """Query the workflow as it is now. To see it idle, call `kit.settle()` first."""
        return await self._wait("query()", lambda: self.handle.query(query, args=args, **options))

    async def signal(self, signal: Any, *args: Any) -> None:
        """Signal the workflow."""
        await self._wait("signal()", lambda: self.handle.signal(signal, args=args))

    async def update(self, update: Any, *args: Any, **options: Any) -> Any:
        """Send an update and wait for its answer. Time moves only if the test does nothing else."""
        send = self.handle.execute_update
        return await self._wait("update()", lambda: send(update, args=args, **options))

    async def cancel(self) -> None:
        """Ask the workflow to cancel."""
        await self._wait("cancel()", self.handle.cancel)

    async def terminate(self) -> None:
        """End the workflow at once, with no chance to clean up."""
        await self._wait("terminate()", self.handle.terminate)

    async def decide(
        self,
        approve: bool,
        *,
        tenant: str | Tenant | None = None,
        pool: str | None = None,
        request: Call | None = None,
        by_requester: bool = False,
    ) -> str | None:
        """Send a reviewer's decision through the adapter. Gives the reason if it is refused.

        The reviewer is of the case's own tenant and pool, and has seen its newest request,
        unless others are named.
        """
        scenario, case = self._scenario, self.case
        self._require("decide")
        actor = case.tenant if tenant is None else scenario.tenant(tenant)
        request = request or next(reversed(self.calls(self._opens_review)), None)
        decision = Decision(
            approve=approve,
            tenant=actor,
            pool=pool or actor.pool,
            request=request,
            by_requester=by_requester,
        )
        time, order = scenario.state.clock.now(), scenario.state.progress.tick()

        async def send() -> None:
            await scenario.hooks.call(
                scenario.adapter.decide, scenario.client(actor), case, decision
            )

        with scenario.acting_as(actor, probe=actor.name != case.tenant.name):
            async with scenario.watchdog.waiting("decide()"):
                error = await answer_or_refusal(send())
        refusal = None if error is None else str(error) or type(error).__name__
        scenario.state.recorder.decisions.append(
            DecisionRecord(
                workflow_id=self.workflow_id,
                namespace=self._run.namespace,
                turn=self._record.order if self._record.turn else 0,
                approve=approve,
                tenant=actor.name,
                pool=decision.pool,
                time=time,
                order=order,
                answer_order=scenario.state.progress.tick(),
                early=request is None,
                by_requester=by_requester,
                request=request.start_order if request else None,
                error=refusal,
            )
        )
        return refusal

    async def pool(self) -> str | None:
        """Ask the adapter which reviewer pool has the open review, and record the answer."""
        scenario, case = self._scenario, self.case
        self._require("pool_of")
        # A shared pool's listing spans tenants, so it is nobody's own.
        with scenario.acting_as(None, probe=True), scenario.hooks.as_tenant(case.tenant):
            async with scenario.watchdog.waiting("pool()"):
                client = scenario.client(case.tenant)
                pool: str | None = await scenario.hooks.call(scenario.adapter.pool_of, client, case)
        self._record.pool = pool
        self._record.labels.add("pool-seen")
        return pool

    def actions(self) -> list[str]:
        """The names of the entry points that the adapter's `act_as` offers."""
        self._require("act_as")
        names = self._action_names
        return list(self._offer(self.case.tenant) if names is None else names)

    async def act_as(self, tenant: str | Tenant, action: str) -> Any:
        """Use one of those entry points on this case as some tenant, and give its answer."""
        scenario, case = self._scenario, self.case
        actor = scenario.tenant(tenant)
        if action not in self.actions():
            raise UsageError(
                f"the adapter's act_as has {', '.join(self.actions())}, not {action!r}"
            )
        request = Message(
            kind="action",
            name=action,
            tenant=actor.name,
            namespace=self._run.namespace,
            workflow_id=self.workflow_id,
            time=scenario.state.clock.now(),
            order=scenario.state.progress.tick(),
            probe=actor.name != case.tenant.name,
        )
        send = (await self._wait("act_as()", lambda: resolved(self._offer(actor))))[action]
        lines = scenario.state.recorder.entry_points[action] = [definition_of(send)]

        def enter() -> Any:
            lines.insert(0, definition_of(begun := send()))
            return begun

        try:
            with scenario.acting_as(actor, probe=request.probe):
                answer = await self._wait(
                    f"the action {action}", lambda: scenario.hooks.call(enter)
                )
                decoder = scenario.state.decoder(self._run.namespace)
                read = partial(read_answer, answer, decoder, request.namespace, self.workflow_id)
                data = await self._wait(f"the answer to {action}", read)
            request = replace(request, values=(Value("result", "0", data),))
            return answer
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            request = replace(request, error=text, values=tuple(failure_values(error)))
            raise
        finally:
            scenario.state.recorder.messages.append(request)

    def _offer(self, actor: Tenant) -> Any:
        return self._scenario.adapter.act_as(self._scenario.client(actor), actor, self.case)

    def _own(self, calls: list[Call]) -> list[Call]:
        run_ids = {run.run_id for run in self._run.family()}
        calls = [call for call in calls if call.run_id in run_ids]
        if self._started is None or self._started.turn is None:
            return calls
        owners = ((call, self._cases.turn_of(call.run_id, call.step_id)) for call in calls)
        # A request that is sent twice is one turn.
        return [call for call, owner in owners if owner and owner.case.key == self.case.key]

    @property
    def _record(self) -> StartedCase:
        if self._started is None:
            raise UsageError(
                f"{self.workflow_id} was started as a workflow, not as a tenant's case"
            )
        return self._started

    @property
    def _has_ended(self) -> bool:
        return self._started.has_ended if self._started else self._run.latest.closed

    async def _run_out(self) -> Unreached | None:
        if self._started is None:
            return await self._scenario.run_out(self._run)
        return await self._cases.run_out(self._started)

    def _opens_review(self, call: Call) -> bool:
        reviews = self._scenario.policy.part(Reviews)
        if reviews is None:
            raise UsageError("this needs the adapter to have `reviews`")
        return is_step(call, reviews.opened) and call.status in ("completed", "handed-off")

    def _require(self, hook: str) -> None:
        if not provides(self._scenario.adapter, hook):
            raise UsageError(f"this needs the adapter to have `{hook_outline(hook)}`")

    async def _wait(self, what: str, request: Callable[[], Awaitable[Any]]) -> Any:
        scenario = self._scenario
        is_owners = acting.get() is None and self._run.tenant is not None
        with scenario.hooks.as_tenant(
            scenario.tenant(self._run.tenant or "") if is_owners else None
        ):
            async with scenario.watchdog.waiting(f"{what} on {self.workflow_id}"):
                return await request()
