"""Controls that count what a platform has, and wait for the work that began after a count."""

from __future__ import annotations

from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeScheduleRequest
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.model.census import Census, ScheduleState
from tenantkit.model.ownership import Ownership
from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.controls.hooks import effects_now
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.pending import RUN_TIMEOUT
from tenantkit.runtime.state.runs import LiveRun

__tracebackhide__ = True

_JUMPS_FOR_NEW_RUNS = 300
# Fewer than the attempts after which a retry is called endless.
_JUMPS_FOR_RETRIES = 10
_JUMPS_FOR_TIMERS = 3


async def take_census(kit: Harness, lapse: timedelta | None = None) -> Census:
    """Wait until nothing can run, and count. A store's own clock is taken to have moved `lapse`."""
    scenario = kit._scenario
    recorder = scenario.state.recorder
    runs = await _open_runs(kit)
    order = scenario.state.progress.tick()
    await take_inventory(kit, moment := f"census {order}", lapse=lapse, by_record=True)
    async with scenario.watchdog.waiting("describing the schedules"):
        schedules = [await _schedule(scenario, *where) for where in list(recorder.schedules)]
    return Census(
        moment=moment,
        time=kit.now,
        order=order,
        open_runs=frozenset(run.run_id for run in runs),
        schedules=tuple(filter(None, schedules)),
        lacks_schedules="create_schedule" in recorder.unimplemented,
        effects=await effects_now(kit),
    )


async def await_new_runs(kit: Harness, since: Census) -> bool:
    """Move time for the workflows that clients have started since. False if it gave up."""
    runs, shared = kit._scenario.state.runs, kit._scenario.policy.shared
    for _ in range(_JUMPS_FOR_NEW_RUNS):
        now_open = await _open_runs(kit)
        old = {member for run_id in since.open_runs for member in runs.by_id[run_id].family()}
        new = [run for run in now_open if run not in old and run.workflow_type not in shared]
        if not new or not await _jump_for(kit, new[0]):
            return True
    return False


async def await_retries(kit: Harness, since: Census) -> None:
    """Move time for the activities that have failed or been lost since."""
    attempts = kit._scenario.state.attempts
    for _ in range(_JUMPS_FOR_RETRIES):
        waiting = [
            run
            for run in await _open_runs(kit)
            for step in run.pending.activities.values()
            if (last := attempts.last(run.run_id, step.activity_id))
            if last.call.start_order > since.order
        ]
        if not waiting or not await _jump_for(kit, waiting[0]):
            return


async def pass_next_timers(kit: Harness) -> bool:
    """Let the next few timers fire, on a server that skips time. False if there were none."""
    scenario, passed = kit._scenario, False
    for _ in range(_JUMPS_FOR_TIMERS if scenario.server.skips_time else 0):
        timers = (run.pending.timers for run in await _open_runs(kit))
        dues = [due for own in timers for name, due in own.items() if name != RUN_TIMEOUT]
        if not dues:
            break
        await kit.advance(max(min(dues) - kit.now, timedelta(0)))
        passed = True
    return passed


async def _open_runs(kit: Harness) -> list[LiveRun]:
    await kit.settle()
    async with kit._scenario.watchdog.waiting("fetching the histories"):
        await kit._scenario.poller.refresh(thorough=True)
    return kit._scenario.state.runs.open()


async def _jump_for(kit: Harness, run: LiveRun) -> bool:
    """False if nothing can ever move the run on."""
    scenario = kit._scenario
    progress = scenario.state.progress
    before = progress.jumps
    async with scenario.watchdog.waiting(f"the run of {run.workflow_id}"):
        unreached = await scenario.driver.run_until(
            lambda: run.closed or (progress.jumps > before and scenario.server.skips_time), run
        )
    return unreached is None


async def _schedule(scenario: Scenario, namespace: str, schedule_id: str) -> ScheduleState | None:
    state = scenario.state
    request = DescribeScheduleRequest(namespace=namespace, schedule_id=schedule_id)
    service = scenario.server.clients[namespace].workflow_service
    try:
        answer = await service.describe_schedule(request, retry=True, timeout=state.limits.rpc)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    start = answer.schedule.action.start_workflow
    tenant = state.runs.starters.get(WorkflowRef(namespace, start.workflow_id))
    if start.workflow_type.name in scenario.policy.shared:
        tenant = None
    return ScheduleState(
        id=schedule_id,
        workflow_type=start.workflow_type.name,
        tenant=Ownership(scenario.policy).of_key(schedule_id) or tenant,
        is_active=bool(answer.info.future_action_times) and not answer.schedule.state.paused,
    )
