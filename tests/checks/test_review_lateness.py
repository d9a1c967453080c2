"""An escalation is late by the platform's doing, never by the machine's."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tenantkit import Call, Policy, Tenant, Trace
from tenantkit.checks.review.check import check_reviews
from tenantkit.checks.review.part import Reviews
from tenantkit.model.history import Event, Run
from tenantkit.model.trace import CaseRecord

OPENED = datetime(2030, 1, 1, tzinfo=UTC)
DEADLINE = timedelta(hours=48)
RULES = Reviews(opened="open", gated=["pay"], escalation="escalate", deadline=DEADLINE)


def escalated_late(task=0, queue=0, timer=0):
    """A review whose workflow task, escalation queue and timer each took these seconds too long."""
    task_done = OPENED + timedelta(seconds=task)
    scheduled = task_done + DEADLINE + timedelta(seconds=timer)
    escalated = scheduled + timedelta(seconds=queue)
    events = (
        Event(id=1, time=OPENED, kind="WorkflowTaskScheduled"),
        Event(id=2, time=task_done, kind="WorkflowTaskCompleted", begun_by=1),
        Event(id=3, time=scheduled, kind="ActivityTaskScheduled", step_id="escalate"),
    )
    calls = tuple(
        Call(name=name, run_id="r", step_id=name, started=time, ended=time, status="completed")
        for name, time in (("open", OPENED), ("escalate", escalated))
    )
    return Trace(
        runs=(Run(workflow_id="w", run_id="r", workflow_type="W", events=events),),
        calls=calls,
        cases=(CaseRecord(tenant="acme", key="k", workflow_id="w", run_id="r", started=OPENED),),
        ended=escalated,
    )


@pytest.mark.parametrize(
    ("delays", "codes"),
    [
        ({"task": 60}, []),
        ({"queue": 60}, []),
        ({"timer": 60}, ["review/missed-escalation"]),
        ({"task": 60, "timer": 60}, ["review/missed-escalation"]),
    ],
)
def test_the_time_that_tasks_took_does_not_count(delays, codes):
    verdict = check_reviews(
        escalated_late(**delays), Policy(tenants=[Tenant("acme")], parts=[RULES])
    )

    assert [finding.code for finding in verdict.findings] == codes


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        ("TimerFired", ["review/early-expiry"]),
        ("WorkflowExecutionCancelRequested", []),
        ("WorkflowExecutionSignaled", []),
    ],
)
def test_a_review_that_was_withdrawn_has_not_expired_early(kind, codes):
    trace = escalated_late()
    events = (*trace.runs[0].events, Event(id=4, time=trace.ended, kind=kind))
    trace = replace(trace, runs=(replace(trace.runs[0], events=events),))
    rules = Reviews(opened="open", gated=["pay"], refused=["escalate"], expiry=2 * DEADLINE)

    verdict = check_reviews(trace, Policy(tenants=[Tenant("acme")], parts=[rules]))

    assert [finding.code for finding in verdict.findings] == codes
