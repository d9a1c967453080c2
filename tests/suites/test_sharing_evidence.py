"""The suites for messages, rates, fairness and suspension never pass without evidence."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

import tenantkit
from tenantkit import RateLimit, Suspension, Tenant, UsageError
from tenantkit.adapter.validation import validate
from tests.platforms.assistant.full_adapter import Platform as Assistant
from tests.suites.shop import ROWS, STORE, Shop, codes, save, step, write
from tests.tools import require_tool

MINUTE = timedelta(minutes=1)


@activity.defn
async def unused(order: dict) -> None: ...


@activity.defn
async def reply(order: dict, turn: str) -> None:
    write(order, turn)


@workflow.defn
class NeverContinues:
    def __init__(self):
        self.inbox = []

    @workflow.run
    async def run(self, order: dict) -> None:
        await step(reply, order, order["key"])
        while True:
            await workflow.wait_condition(lambda: bool(self.inbox))
            await step(reply, order, self.inbox.pop(0))

    @workflow.signal
    def say(self, turn: str) -> None:
        self.inbox.append(turn)


@workflow.defn
class FirstCasesOnly:
    @workflow.run
    async def run(self, order: dict) -> None:
        if int(order["key"].rpartition("-")[2]) < 3:
            await step(save, order)


@activity.defn
async def twice_a_minute(order: dict) -> None:
    now, calls = activity.info().started_time, STORE.setdefault(order["org"], [])
    if sum(now - call < MINUTE for call in calls) >= 2:
        raise ApplicationError("too many calls", next_retry_delay=MINUTE)
    calls.append(now)


@workflow.defn
class Limited:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(twice_a_minute, order)


class Chat(Shop):
    async def send_turn(self, client, case, turn):
        await client.get_workflow_handle(case.workflow_id).signal("say", turn)

    def turn_result(self, client, case):
        return "answered" if ROWS else None

    def handled_turns(self, client, case):
        return [effect.key.partition("/")[2] for effect in ROWS]


class Forgetful(Chat):
    def handled_turns(self, client, case):
        return []


class Suspends(Shop):
    def suspend(self, client, tenant): ...


def test_a_conversation_that_never_continues_as_new():
    adapter = Chat(NeverContinues, reply)

    assert codes(tenantkit.MessageSuite, adapter, "burst") == set()
    found = codes(tenantkit.MessageSuite, adapter, "at_each_turn", rollover_within=3)
    assert found == {"message/no-rollover"}


def test_a_list_that_holds_no_message():
    found = codes(tenantkit.MessageSuite, Forgetful(NeverContinues, reply), "burst")

    assert found == {"message/none-handled"}


def test_a_rate_limit_on_a_step_that_never_runs():
    adapter = Shop(rate_limit=RateLimit(steps=[unused], per=MINUTE))
    adapter.activities.append(unused)

    assert codes(tenantkit.RateLimitSuite, adapter, "is_reached") == {"rate/never-reached"}


def test_a_rate_limit_that_no_workflow_keeps():
    adapter = Shop(
        Limited, twice_a_minute, rate_limit=RateLimit(steps=[twice_a_minute], per=MINUTE)
    )

    found = codes(tenantkit.RateLimitSuite, adapter, "survives", rollover_within=1)

    assert found == {"rate/no-rollover"}


def test_tenants_that_share_no_queue():
    adapter = Shop(tenants=[Tenant(name, namespace=name) for name in ("north", "south")])

    assert codes(tenantkit.FairnessSuite, adapter, "its_tenants_key") == {
        "fairness/no-shared-queue"
    }


@pytest.mark.slow
def test_cases_that_build_no_backlog():
    require_tool("temporal", "conda-forge's temporalio-cli")
    suite = type("Suite", (tenantkit.FairnessSuite,), {"adapter": Shop(FirstCasesOnly)})()

    rule = "test_a_backlog_does_not_starve_another_tenant"
    verdicts, _ = suite.examine(rule, tenantkit.Settings(server="dev"))

    assert {f.code for verdict in verdicts for f in verdict.findings} == {"fairness/no-backlog"}


def test_a_suspension_that_stops_a_step_that_never_runs():
    adapter = Suspends(suspension=Suspension(stops=[unused]))
    adapter.activities.append(unused)

    assert codes(tenantkit.SuspensionSuite, adapter, "new_cases") == {"suspension/no-evidence"}


@pytest.mark.slow
def test_a_review_whose_content_is_never_found():
    adapter = Assistant()
    adapter.reviews = replace(adapter.reviews, content=lambda call: None)

    assert codes(tenantkit.ReviewSuite, adapter, "what_was_approved") == {"review/no-content"}


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ({"rate_limit": RateLimit(steps=[], per=MINUTE)}, "rate_limit.steps"),
        ({"rate_limit": RateLimit(steps=[save], per=60)}, "rate_limit.per"),
        ({"rate_limit": RateLimit(steps=[save], per=MINUTE, burst=0)}, "rate_limit.burst"),
        ({"suspension": Suspension(stops="save")}, "suspension.stops"),
        ({"sizes": tenantkit.Size("amount", up_to=5)}, "`sizes` must be a list"),
        ({"sizes": ["S", "M"]}, "`sizes` must be a list of Size"),
        ({"sizes": [tenantkit.Size("amount", up_to="5")]}, "`up_to` in `sizes`"),
        ({"regions": None}, "`regions` must map"),
        ({"regions": "eu"}, "`regions` must map"),
        ({"rate_limit": 100}, "`rate_limit` must be a tenantkit.RateLimit"),
        ({"suspension": "coil"}, "`suspension` must be a tenantkit.Suspension"),
        *(
            ({hook: lambda: None}, f"`{hook}` must be a method like")
            for hook in ("amend", "handled_turns", "send_turn", "suspend")
        ),
    ],
)
def test_a_wrong_declaration_is_named(parts, problem):
    with pytest.raises(UsageError, match=problem):
        validate(Shop(**parts))


@pytest.mark.parametrize(("name", "meant"), [("send_turns", "send_turn"), ("suspennd", "suspend")])
def test_a_misspelt_hook_is_named(name, meant):
    with pytest.raises(UsageError, match=f"did you mean `{meant}`"):
        validate(type("Misspelt", (Shop,), {name: print})())


@pytest.mark.parametrize(
    ("queues", "code"), [(["q*"], "fairness/no-key"), (["other"], "fairness/no-shared-queue")]
)
def test_fairness_is_judged_on_the_named_queues(queues, code):
    assert codes(tenantkit.FairnessSuite, Shop(), "its_tenants_key", queues=queues) == {code}


@pytest.mark.parametrize(("counts", "found"), [(True, {"rate/exceeded"}), (False, set())])
def test_retries_may_be_free(counts, found):
    limit = RateLimit(steps=[save], per=MINUTE, counts_retries=counts)

    assert codes(tenantkit.RateLimitSuite, Shop(rate_limit=limit), "retries") == found


def test_a_clean_run_in_the_midst_of_a_scenario_with_a_virtual_clock():
    class Own(tenantkit.Suite):
        adapter = Shop(virtual_clock=True)

        @tenantkit.rule(sees=[])
        async def test_it(self, lab):
            async with lab.scenario() as kit:
                await lab.run_case(kit, lab.tenants[0])
                await kit.advance(timedelta(days=3))
                await lab.clean_run(lab.tenants[0])
                assert abs(datetime.now(UTC) - kit.now) < timedelta(days=1)

    verdicts, traces = Own().examine("test_it")

    assert (len(traces), [v.findings for v in verdicts if v.findings]) == (2, [])
