"""Answering one activity attempt from its stubs, or else from its real code."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
)

from tenantkit.checks.steps import at_call
from tenantkit.contracts.validate import result_problem
from tenantkit.model.durations import format_duration
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.diagnostics import unregistered
from tenantkit.runtime.state.runs import line_of_step
from tenantkit.runtime.workers.catch_all import any_activity
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.holds import Abandoned, freezable, last_safe_moment, park
from tenantkit.runtime.workers.stubs import Answer, StubState
from tenantkit.runtime.workers.worker import current_worker
from tenantkit.sdk.definitions import Signature
from tenantkit.unpatched import asyncio


class StubDispatcher:
    """A stub takes the place of the activity's function, inside the user's interceptors."""

    def __init__(
        self,
        attempt: Attempt,
        signature: Signature | None,
        context: ScenarioContext,
        next: ActivityInboundInterceptor,
    ) -> None:
        self._attempt = attempt
        self._signature = signature
        self._context = context
        self._next = next
        self._state = context.state
        self._run = context.state.runs.by_id.get(attempt.call.run_id)
        self._worker = current_worker.get()
        self.stubbed_at: str | None = None
        """The `file:line` of the stub that answered."""
        self.failed_on_purpose = False
        """Whether it raised as one entry of a sequence that goes on."""

    async def answer(self, input: ExecuteActivityInput) -> Any:
        """The attempt's result, after any holding and taking of time."""
        call, is_unregistered = self._attempt.call, input.fn is any_activity
        rules = self._matching_rules()
        waits = any(rule.holding == "before" or rule.duration for rule in rules)
        for rule in rules:
            rule.calls += 1
            await self._hold(rule, "before")
            if rule.duration is not None:
                await self.wait(until=self._state.clock.now() + rule.duration)
        # An answer may have been added while the call was held.
        latest = self._matching_rules() + rules if waits else rules
        stub = next((rule for rule in latest if rule.answers), None)
        if stub is not None:
            stub.calls += stub not in rules
            self.stubbed_at = stub.location
        answer = stub.next_answer(call.tenant) if stub else self._without_stub(input)
        if answer.kind != "real":
            self.failed_on_purpose = answer.kind == "raises" and not answer.is_last
            input = dataclasses.replace(input, fn=self._stand_in(input, answer))
        self._attempt.call = dataclasses.replace(call, stubbed=answer.kind != "real")
        try:
            work = self._next.execute_activity(input)
            result = await freezable(work, self._worker, self._context.pool.frozen_work)
        except AssertionError as error:
            if answer.kind == "runs":  # The test's own assertion, which a retry would hide.
                raise self.give_up(error) from None
            raise
        if stub is not None and answer.kind != "real":
            self._check_result(result, stub)
        if stub is not None and is_unregistered and not stub.is_external:
            self._warn_if_hidden(stub)
        if answer.kind == "real" and not self._attempt.has_heartbeat:
            self._warn_if_kept_alive(rules)
        for rule in rules:
            await self._hold(rule, "after")
        await self._context.held.hold(call, self.wait)
        return result

    def _matching_rules(self) -> list[StubState]:
        call = self._attempt.call
        try:
            return self._context.stubs.matching(call.name, call.tenant, call.args)
        except Exception as error:
            raise self.give_up(error) from None

    def _without_stub(self, input: ExecuteActivityInput) -> Answer:
        call = self._attempt.call
        if input.fn is any_activity:
            known = self._context.pool.registered(workflows=False)
            raise self.give_up(
                unregistered(
                    "activity", call.name, call.task_queue, known, self._place(), self._run
                )
            )
        if self._context.strict:
            raise self.give_up(
                Finding(
                    "stub/missing",
                    f"{call.name} has no stub for this call, and the harness is strict",
                    places=(self._place(),),
                    location=line_of_step(self._run, call.name),
                )
            )
        return Answer("real")

    def _stand_in(self, input: ExecuteActivityInput, answer: Answer) -> Callable[..., Any]:
        real, call = input.fn, self._attempt.call
        is_plain = answer.kind == "runs" and not inspect.iscoroutinefunction(answer.content)
        if is_plain and isinstance(input.executor, ThreadPoolExecutor):
            return functools.wraps(real)(lambda *args: answer.content(*args))

        @functools.wraps(real)
        async def stand_in(*args: Any) -> Any:
            if answer.kind == "raises":
                error = answer.content() if isinstance(answer.content, type) else answer.content
                raise error.with_traceback(None)
            if is_plain and input.executor is not None:
                # A stub cannot be sent to a process pool, and the test wants to see its effects.
                return await asyncio.to_thread(answer.content, *args)
            if answer.kind == "runs":
                result = answer.content(*(call.args if real is any_activity else args))
                return await result if inspect.isawaitable(result) else result
            return self._generate(answer) if answer.kind == "generates" else answer.content

        return stand_in

    def _generate(self, answer: Answer) -> Any:
        from tenantkit.contracts.generate import generate  # Slow to import, and seldom needed.

        call = self._attempt.call
        seed = f"{self._context.server.settings.seed}/{call.tenant}/{call.name}/{call.step_id}"
        try:
            return generate(self._signature and self._signature.return_type, seed, answer.content)
        except Exception as error:
            raise self.give_up(error) from None

    def _check_result(self, result: Any, stub: StubState) -> None:
        attempt, converter = self._attempt, activity.payload_converter()
        if self._signature and (why := result_problem(result, self._signature, converter)):
            raise self.give_up(
                Finding(
                    "contract/result",
                    f"the stub of {attempt.call.name} gave what the real one cannot: {why}",
                    places=(self._place(),),
                    location=stub.location,
                )
            )

    def _warn_if_hidden(self, stub: StubState) -> None:
        """Only on a queue of the workers here: the harness knows nothing of another's."""
        call, workers = self._attempt.call, list(self._context.pool.workers.values())
        here = [w for w in workers if w.queue == call.task_queue and not w.is_stand_in]
        if call.kind != "child" and here and not any(call.name in w.steps for w in here):
            message = f"no worker on {call.task_queue} has {call.name}, and its stub hides that"
            likely = "register it, or stub it with external=True if another process has it"
            self._warn("stub/hides-unregistered", message, likely, stub)

    def _warn_if_kept_alive(self, rules: Sequence[StubState]) -> None:
        call, limit = self._attempt.call, activity.info().heartbeat_timeout
        for rule in rules:
            if limit and rule.duration and rule.duration > limit:
                message = (
                    f"{call.name} never sends a heartbeat, so in production it would time out "
                    f"after {format_duration(limit)}; only its stub kept it alive for "
                    f"{format_duration(rule.duration)}"
                )
                likely = "call activity.heartbeat() as it works, or drop its heartbeat_timeout"
                self._warn("stub/hides-no-heartbeat", message, likely, rule)

    def _warn(self, code: str, message: str, likely: str, stub: StubState) -> None:
        finding = Finding(
            code,
            message,
            severity="warning",
            places=(self._place(),),
            location=stub.location,
            likely=likely,
            step=stub.name,
        )
        self._state.recorder.warnings.append(finding)

    async def _hold(self, rule: StubState, when: str) -> None:
        if rule.holding != when:
            return
        stubs = self._context.stubs
        rule.held += 1
        try:
            await self.wait(
                until=last_safe_moment(self._state, rule.extra_time)
                if stubs.holds_give_way
                else None,
                holding=lambda: rule.holding == when and self._attempt not in stubs.let_go,
            )
        finally:
            rule.held -= 1

    async def wait(
        self, *, until: datetime | None = None, holding: Callable[[], bool] = lambda: True
    ) -> None:
        """Wait for a virtual time or a release, unless the worker crashes meanwhile."""
        client = self._context.server.clients[self._worker.namespace]
        await park(self._attempt, self._state, client, until=until, holding=holding)
        if self._worker.dead:
            raise Abandoned

    def give_up(self, problem: BaseException | Finding) -> BaseException:
        """End the scenario, and give the error that fails this attempt with no retry."""
        self._state.alarm.fail(problem)
        return ApplicationError("tenantkit ended the scenario", non_retryable=True)

    def _place(self) -> Place:
        return at_call("found", self._attempt.call)
