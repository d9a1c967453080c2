"""The harness: what a test holds while its scenario runs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from temporalio.client import Client

from tenantkit.adapter import Adapter, Case, StepRef, provides
from tenantkit.adapter.calling import resolved
from tenantkit.adapter.validation import validate
from tenantkit.checks.registry import validate_checks
from tenantkit.config.settings import Settings
from tenantkit.histories.history import History
from tenantkit.model.errors import UsageError
from tenantkit.model.fault import Fault
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Checkpoint, Trace
from tenantkit.model.verdict import Verdict
from tenantkit.model.warnings import keep_warnings
from tenantkit.runtime.cases import Cases, StartedCase, turn_for
from tenantkit.runtime.control.client import starting_after
from tenantkit.runtime.default_adapter import DefaultAdapter
from tenantkit.runtime.disturbing.disturbance import Disturbance, Kind
from tenantkit.runtime.disturbing.judge import repeat_finding
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.record import ScenarioOwner
from tenantkit.runtime.rerun.incident import Incident, read_incident
from tenantkit.runtime.rerun.recording import read_recording
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.starts import call_start, run_behind, workflow_begun
from tenantkit.runtime.state.clock import MachineClock
from tenantkit.runtime.state.diagnostics import caller
from tenantkit.runtime.step_names import calls_at, known_message, known_name
from tenantkit.runtime.teardown import Teardown
from tenantkit.runtime.workers.stubs import Stub, StubState
from tenantkit.sdk.definitions import signature_of, step_name

__tracebackhide__ = True


class Harness(ScenarioOwner):
    """Runs one scenario on a server of its own: `async with Harness(adapter) as kit`.

    Leaving the block records the trace and judges it. In pytest, `tenant_harness` builds one
    with the command line's settings.
    """

    adapter: Adapter
    settings: Settings
    verdicts: Sequence[Verdict] = ()
    """What the checks concluded, once the block is left."""

    def __init__(
        self,
        adapter: Adapter | None = None,
        *,
        workflows: Sequence[type] = (),
        activities: Sequence[Callable[..., Any]] = (),
        client_options: Mapping[str, Any] | None = None,
        worker_options: Mapping[str, Any] | None = None,
        checks: Sequence[str | Callable[[Trace, Policy], Verdict]] | None = None,
        nexus_endpoints: Mapping[str, str] | None = None,
        strict: bool = False,
        restartable: bool = False,
        workflow_cache: int | None = None,
        activity_slots: int | None = None,
        max_attempts: int = 25,
        timeout: float | None = None,
        start_time: datetime | None = None,
        unpatched: Collection[str] = (),
        settings: Settings | None = None,
    ) -> None:
        """Give an adapter; or workflows and activities; or neither, and run workers of your own.

        Args:
            nexus_endpoints: The task queue that each Nexus endpoint leads to.
            checks: What judges the trace, in place of isolation, residency and replay.
            strict: Refuse any activity that has no stub.
            restartable: Let workers be stopped and crashed, which makes them a little slower.
            workflow_cache: Overrides the workers' cache size. With 0 they are restartable too.
            activity_slots: Overrides how many activities each worker runs at once.
            max_attempts: How often an activity may fail under a policy that never gives up.
            timeout: The real seconds that a wait may go without progress. Other limits follow.
            start_time: The virtual time at which the scenario begins. It cannot be in the past.
            unpatched: The ids for which `workflow.patched` takes the old side.
        """
        if adapter is None:
            adapter = DefaultAdapter(
                workflows,
                activities,
                client_options or {},
                worker_options or {},
                nexus_endpoints or {},
            )
        elif workflows or activities or client_options or worker_options or nexus_endpoints:
            raise UsageError("an adapter brings its own workers and client: give it alone")
        else:
            validate(adapter)
        if restartable and workflow_cache:
            raise UsageError("restartable workers have no cache size: leave `workflow_cache` out")
        if isinstance(unpatched, str):
            raise UsageError(f"`unpatched` is a list of ids, such as [{unpatched!r}]")
        if start_time and (start_time.tzinfo is None or start_time < MachineClock().real_now()):
            raise UsageError(
                "`start_time` needs a time zone, and must lie ahead: the server's clock begins at "
                "the real time and only moves forward. Pick the same day of a later year."
            )
        validate_checks(checks or ())
        settings = settings or Settings()
        self.adapter = adapter
        self.settings = dataclasses.replace(settings, timeout=timeout or settings.timeout)
        self._checks = checks
        self._strict = strict
        self._start_time = start_time
        self._unpatched = unpatched
        self._max_attempts = max_attempts
        self._keeps_workflows = restartable and workflow_cache is None
        self._workflow_cache = 0 if restartable else workflow_cache
        self._activity_slots = activity_slots
        self._stack = contextlib.AsyncExitStack()
        self._case_options: Mapping[str, Any] = {}
        self._is_for_suite = False
        self._started: Counter[str] = Counter()
        self._workflow_numbers = itertools.count(1)
        self._setting_defaults = False

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise UsageError("a harness runs one scenario: make another for the next")
        self._opened = Scenario(
            self.adapter,
            self.settings,
            strict=self._strict,
            max_attempts=self._max_attempts,
            workflow_cache=self._workflow_cache,
            keeps_workflows=self._keeps_workflows,
            activity_slots=self._activity_slots,
            unpatched=self._unpatched,
        )
        self._opened.context.stubs.holds_give_way = self._is_for_suite
        self._opened.state.conditions.is_followed = self._checks is None or "replay" in self._checks
        self._cases = Cases(self._opened)
        try:
            await self._opened.open(self._stack)
            self._opened.driver.when_idle.append(self._cases.note_ended_turns)
            if self._start_time:
                await self.settle()
                await self.advance(max(self._start_time - self.now, timedelta(0)))
            self._setting_defaults = True
            await resolved(self.adapter.stubs(self))  # type: ignore[func-returns-value]
            self._setting_defaults = False
        except BaseException:
            with contextlib.closing(self._opened):
                await self._stack.aclose()
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        closing = Teardown(self._scenario, self._cases, self._checks, self.checkpoint)
        try:
            await closing.run(self._stack, error)
        finally:
            with contextlib.closing(self._scenario):
                self.verdicts = closing.verdicts
                if closing.trace is not None:
                    record = self._make_record(
                        closing.trace, closing.verdicts, is_judged=bool(closing.verdicts)
                    )
                    # A suite reports those of the scenarios that it does not throw away.
                    keep_warnings(() if self._is_for_suite else record.warnings)

    @property
    def trace(self) -> Trace:
        """The record of the scenario, once the block is left."""
        if self.record is None:
            raise UsageError("the trace is made as the block is left; inside it, use kit.calls()")
        return self.record.trace

    @property
    def now(self) -> datetime:
        """The virtual time."""
        return self._scenario.state.clock.now()

    def client(self, tenant: str | Tenant | None = None) -> Client:
        """A client of the tenant's namespace. Its workflows are watched; `result()` moves time."""
        return self._scenario.client(None if tenant is None else self._scenario.tenant(tenant))

    def canary(self, tenant: str | Tenant) -> str:
        """The tenant's marker, for data that the test sends by itself rather than as a case."""
        return self._scenario.canaries[self._scenario.tenant(tenant).name]

    async def start(
        self, tenant: str | Tenant, /, key: str | None = None, **options: Any
    ) -> CaseHandle:
        """Start a case through the adapter, which finds the options in `case.options`.

        Each tenant's first case has the same key, as has each one's second, and so on.
        """
        scenario = self._scenario
        if signature_of(tenant) is not None:
            raise UsageError("start() takes a tenant; for a workflow, use kit.start_workflow()")
        owner, suffix = scenario.tenant(tenant), scenario.server.suffix
        self._started[owner.name] += key is None
        key = (key or f"case-{self._started[owner.name]}").removesuffix(suffix)
        case = Case(
            tenant=owner,
            key=key + suffix,
            _data_key=scenario.data_keys.get(key, ""),
            canary=scenario.canaries[owner.name] + scenario.padding,
            options={**self._case_options, **options},
            seed=self.settings.seed,
        )
        async with scenario.watchdog.waiting(f"the start of {owner.name}'s {case.key}"):
            started = StartedCase(case=case, time=self.now, order=scenario.state.progress.tick())
            self._cases.all.append(started)
            with scenario.acting_as(owner):
                try:
                    begun = await call_start(scenario, case, bears_faults=self._is_for_suite)
                except Exception as error:
                    started.refusal = error
                    raise
            taken = [other.run.run_id for other in self._cases if other.run]
            handle = await workflow_begun(scenario, begun, owner, taken)
            run_id = getattr(begun, "workflow_run_id", None) or ""
            started.handle, started.run = handle, await run_behind(scenario, handle, owner, run_id)
        started.case = dataclasses.replace(case, workflow_id=handle.id)
        started.turn = turn_for(scenario, begun)
        return await CaseHandle._of_case(scenario, self._cases, started)

    async def start_workflow(
        self,
        workflow: Any,
        /,
        *args: Any,
        tenant: str | Tenant | None = None,
        last_result: Any = None,
        **options: Any,
    ) -> CaseHandle:
        """Start any workflow, given its class, run method or name, and `start_workflow` options.

        `last_result` is what `workflow.get_last_completion_result()` gives, as in a cron run.
        """
        scenario = self._scenario
        name = step_name(workflow)
        if name is None:
            raise UsageError(f"{workflow!r} is not a workflow, its run method or its name")
        owner = None if tenant is None else scenario.tenant(tenant)
        signature = signature_of(workflow) or scenario.pool.signature(name, workflow=True)
        defaults: dict[str, Any] = {
            "id": f"{name}-{next(self._workflow_numbers)}{scenario.server.suffix}",
            "task_queue": scenario.pool.queue_for(name),
            "result_type": signature and signature.return_type,
        }
        async with scenario.watchdog.waiting(f"the start of {name}"):
            with scenario.acting_as(owner):
                client = scenario.client(owner)
                with starting_after(last_result):
                    handle = await client.start_workflow(name, args=args, **(defaults | options))
            return CaseHandle(scenario, handle, await run_behind(scenario, handle, owner))

    async def execute_workflow(self, workflow: Any, /, *args: Any, **options: Any) -> Any:
        """Start a workflow as `start_workflow` does, and return its result."""
        return await (await self.start_workflow(workflow, *args, **options)).result()

    async def rerun(
        self,
        history: str | Path | History,
        *,
        until_event: int | None = None,
        tenant: str | Tenant | None = None,
        **options: Any,
    ) -> CaseHandle:
        """Run an exported history again on today's code, up to and including an event.

        Recorded results and failures answer its steps, and its signals and updates arrive at
        their recorded times. From there on, stubs or the real activities take over.
        """
        scenario = self._scenario
        incident = Incident(scenario, read_incident(history, until_event))
        owner = scenario.tenant(tenant) if tenant else None
        run = await incident.start(self.start_workflow, owner, options)
        await incident.play(run)
        return run

    async def disturb(
        self,
        recording: str | Path,
        kind: Kind,
        *,
        at: int | None = None,
        message: str = "",
        answers: Mapping[str, Any] | None = None,
    ) -> None:
        """Repeat a finding of `--tenantkit-disturb`, which prints this call. Warnings fail it too.

        The recording answers every step, so the harness needs no activities.
        """
        disturbance = Disturbance(kind, at, message)
        await repeat_finding(self._scenario, read_recording(recording), disturbance, answers)

    def stub(
        self,
        step: StepRef,
        *,
        tenant: str | Tenant | None = None,
        when: Callable[..., object] | None = None,
        external: bool = False,
    ) -> Stub:
        """Stub an activity, a child workflow or a Nexus operation, by its definition or name.

        Args:
            tenant: Only this tenant's calls.
            when: Only calls whose arguments pass this test.
            external: The name is right, although no worker here has it.
        """
        scenario = self._scenario
        is_elsewhere = external and isinstance(step, str)
        name = (
            step if is_elsewhere else known_name(scenario, step, must_exist=self._setting_defaults)
        )
        rule = StubState(
            str(name),
            signature=signature_of(step),
            tenant=None if tenant is None else scenario.tenant(tenant).name,
            when=when,
            is_default=self._setting_defaults,
            location=caller(),
            is_external=external,
        )
        scenario.context.stubs.rules.append(rule)
        return Stub(rule, scenario.state)

    def stub_external(self, workflow_id: str) -> Stub:
        """Stand in for the workflows whose ids match this glob, when a run signals or cancels one.

        In `kit.calls(workflow_id)`, a signal's `args` begin with its name. A cancellation has none.
        """
        rule = StubState(
            workflow_id,
            signature=None,
            tenant=None,
            when=None,
            is_default=self._setting_defaults,
            location=caller(),
        )
        rule.is_outside = True
        self._scenario.context.stubs.rules.append(rule)
        return Stub(rule, self._scenario.state)

    def calls(
        self, step: StepRef | None = None, *, tenant: str | Tenant | None = None
    ) -> list[Call]:
        """The attempts so far, real and stubbed, in order."""
        name = None if tenant is None else self._scenario.tenant(tenant).name
        return [call for call in calls_at(self._scenario, step) if name in (None, call.tenant)]

    def inject(self, *faults: Fault) -> None:
        """Arm faults. One that never fires fails the test."""
        for fault in faults:
            if fault.behaviour.crashes:
                self._require_restartable()
            scenario, moves = self._scenario, fault.behaviour.moves
            named = known_message if moves == "message" else known_name
            step = None if fault.step is None else named(scenario, fault.step)
            tenant = fault.tenant and scenario.tenant(fault.tenant).name
            armed = scenario.context.order_faults if moves else scenario.context.faults
            armed.arm(dataclasses.replace(fault, step=step, tenant=tenant))

    async def settle(self) -> None:
        """Wait until every workflow and activity is blocked. Use it in place of a sleep."""
        async with self._scenario.watchdog.waiting("settle()"):
            await self._scenario.driver.settle()

    async def advance(self, duration: timedelta) -> None:
        """Advance virtual time, running every timer and retry that becomes due."""
        if not isinstance(duration, timedelta) or duration < timedelta(0):
            raise UsageError(f"advance() takes a timedelta of zero or more, not {duration!r}")
        async with self._scenario.watchdog.waiting(f"advance({duration})"):
            await self._scenario.driver.advance(duration)

    def at(self, moment: datetime | timedelta, callback: Callable[[], object]) -> None:
        """Call a plain or async function when time is moved to this moment, or this far ahead."""
        if isinstance(moment, datetime) and moment.tzinfo is None:
            raise UsageError(
                "at() needs a datetime with a time zone, such as kit.now + a timedelta"
            )
        due = self.now + moment if isinstance(moment, timedelta) else moment
        self._scenario.driver.call_at(due, callback)

    async def checkpoint(self) -> None:
        """Settle, and record the moment and the tenants' counters for the budget and cap checks."""
        await self.settle()
        scenario, spent = self._scenario, {}
        for tenant in self.adapter.tenants if provides(self.adapter, "spent") else ():
            with scenario.acting_as(tenant):
                async with scenario.watchdog.waiting("the adapter's spent()"):
                    client = scenario.client(tenant)
                    spent[tenant.name] = await scenario.hooks.call(
                        self.adapter.spent, client, tenant
                    )
        await scenario.poller.refresh()
        active = {s.case.tenant.name for s in self._cases if not s.has_ended}
        scenario.state.recorder.checkpoints.append(
            Checkpoint(
                time=self.now,
                order=scenario.state.progress.tick(),
                spent=spent,
                active=tuple(sorted(active)),
            )
        )

    async def crash(
        self, *, resume_with: int = 1, workers: Callable[[Client], Any] | None = None
    ) -> None:
        """Kill all workers with no chance to report or clean up, and start new ones.

        Args:
            resume_with: How many sets of workers take over at once.
            workers: Another worker factory, to restart on new code.
        """
        self._require_restartable()
        pool = self._scenario.pool
        pool.factory = workers or pool.factory
        self._scenario.context.faults.record("crash", None)
        async with self._scenario.watchdog.waiting("crash()"):
            await pool.crash(copies=resume_with)

    async def stop_workers(
        self, *, region: str | None = None, task_queue: str | None = None
    ) -> None:
        """Declare an outage of a region, a queue or all workers. Time can still move."""
        self._require_restartable()
        scenario = self._scenario
        async with scenario.watchdog.waiting("stop_workers()"):
            policy = scenario.policy.with_regions(await scenario.queues())
            stopped = await scenario.pool.stop(
                lambda worker: (
                    task_queue in (None, worker.queue)
                    and region in (None, policy.region(worker.namespace, worker.queue))
                )
            )
        scenario.context.faults.record("outage", None)
        if not stopped:
            polled = ", ".join(sorted(scenario.pool.polled_queues())) or "nothing"
            raise UsageError(f"no running worker matches that; they poll {polled}")

    async def start_workers(self) -> None:
        """End the outage."""
        async with self._scenario.watchdog.waiting("start_workers()"):
            await self._scenario.pool.start()

    @property
    def _scenario(self) -> Scenario:
        if self._opened is None:
            raise UsageError("enter the harness first: `async with tenant_harness(...) as kit:`")
        return self._opened

    def _require_restartable(self) -> None:
        if self._workflow_cache != 0:
            raise UsageError(
                "stopping or crashing workers needs tenant_harness(..., restartable=True): "
                "the test server never hands a cached workflow to another worker"
            )
