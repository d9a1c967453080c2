"""Rate limits and a bystander's delay, judged on traces built by hand."""

import random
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


def exceeded(calls, limit):
    """`calls` has each one's step, and the seconds at which it starts and ends."""
    made = tuple(
        Call(
            name=name,
            tenant="acme",
            step_id=str(number),
            status="completed",
            started=NOW + timedelta(seconds=start),
            ended=NOW + timedelta(seconds=end),
        )
        for number, (name, start, end) in enumerate(calls)
    )
    rules = RateLimit(steps=["send", "fetch"], per=timedelta(seconds=70))
    policy = Policy(tenants=[Tenant("acme", rate_limit=limit)], parts=[rules])
    findings = check_rate_limits(Trace(calls=made), policy).findings
    return [finding for finding in findings if finding.code == "rate/exceeded"]


@pytest.mark.parametrize("last_two", [("send", "fetch"), ("fetch", "send")])
def test_the_step_that_is_named_does_not_depend_on_which_of_two_comes_first(last_two):
    names = ("send", *last_two)

    [finding] = exceeded([(name, at, at) for at, name in enumerate(names)], limit=2)

    assert finding.step == "send"


@pytest.mark.parametrize("seed", range(20))
def test_the_limit_is_compared_with_the_fullest_window(seed):
    chance = random.Random(seed)
    starts = [chance.randrange(0, 200, 10) for _ in range(15)]
    calls = [("send", start, start + chance.choice((0, 10, 60, 90))) for start in starts]
    most = max(sum(at <= start and end < at + 60 for _, start, end in calls) for at in starts)

    assert exceeded(calls, limit=most - 1)
    assert not exceeded(calls, limit=most)
