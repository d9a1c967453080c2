"""A bystander's delay, judged on traces built by hand."""

from datetime import UTC, datetime, timedelta

import pytest

from tenantkit import Policy, Tenant, Trace
from tenantkit.checks.rates.check import check_rate_limits, check_unslowed
from tenantkit.checks.rates.part import RateLimit
from tenantkit.model.history import Event, Run
from tenantkit.model.trace import Call, CaseRecord

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POLICY = Policy(
    tenants=[Tenant("acme")], parts=[RateLimit(steps=["send"], per=timedelta(minutes=10))]
)


def served(seconds, *, slept):
    at = NOW + timedelta(seconds=seconds)
    events = (Event(id=1, time=NOW, kind="WorkflowExecutionStarted"),)
    events += (Event(id=2, time=at, kind="TimerFired"),) * slept
    return Trace(
        runs=(Run(workflow_id="w", run_id="r", workflow_type="Mail", events=events),),
        cases=(CaseRecord(tenant="acme", key="1", run_id="r", started=NOW),),
        calls=(
            Call(
                kind="activity",
                name="send",
                workflow_id="w",
                run_id="r",
                started=at,
                status="completed",
            ),
        ),
    )


@pytest.mark.parametrize(
    ("seconds", "slept", "codes"),
    [
        (60, True, ["rate/shared-limit"]),
        (400, False, ["rate/shared-limit"]),
        (60, False, []),  # A busy machine.
        (5, True, []),  # A short poll.
    ],
)
def test_a_short_delay_counts_only_with_an_extra_timer(seconds, slept, codes):
    verdict = check_unslowed(
        served(0, slept=False), served(seconds, slept=slept), POLICY, tenant="acme"
    )

    assert [finding.code for finding in verdict.findings] == codes


@pytest.mark.parametrize(("counts", "is_exceeded"), [(True, True), (False, False)])
def test_a_retry_counts_unless_it_is_free(counts, is_exceeded):
    limit = RateLimit(steps=["send"], per=timedelta(minutes=10), counts_retries=counts)
    same = {"name": "send", "tenant": "acme", "run_id": "r", "step_id": "1", "started": NOW}
    calls = tuple(Call(attempt=attempt, status="completed", **same) for attempt in (1, 2))
    policy = Policy(tenants=[Tenant("acme", rate_limit=1)], parts=[limit])

    verdict = check_rate_limits(Trace(calls=calls), policy)

    assert any(finding.code == "rate/exceeded" for finding in verdict.findings) is is_exceeded
