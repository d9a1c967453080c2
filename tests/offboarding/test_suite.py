"""The offboarding suite, on an archive with each kind of mistake and on its correct designs."""

import json
from contextlib import suppress
from datetime import timedelta

import pytest
import redis
from temporalio import activity
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    ScheduleSpec,
)
from temporalio.service import RPCError

import tenantkit
from tenantkit import Effect, Offboarding, Store, Tenant
from tests.offboarding.archive import Archive, ByWorkflow, Reminder
from tests.tools import require_tool

pytestmark = pytest.mark.slow

AFTER, MIDDLE, CRASH, OTHERS = tenantkit.OffboardingSuite.rule_names()


def examine(adapter, rule, server="time-skipping", **options):
    suite = tenantkit.OffboardingSuite()
    suite.adapter = adapter
    verdicts, _ = suite.examine(rule, tenantkit.Settings(seed=1, server=server), **options)
    return tenantkit.Verdict.merged("offboarding", verdicts)


class Forgetful(Archive):
    """It leaves a table, the files, the index, an abandoned child and a cron run."""

    tables = ("documents",)
    reminds = True

    async def start(self, client, case):
        name, cron = f"erase/{case.tenant.name}/{case.key}", "0 0 1 1 *"
        await client.start_workflow(
            "Erasure", "", id=name, task_queue="archive", cron_schedule=cron
        )
        return await super().start(client, case)

    def erase_files(self, tenant):
        pass

    def keys_of(self, tenant):
        return []

    def runs_of(self, tenant):
        return [name for name in super().runs_of(tenant) if "reminder" not in name]


def test_each_kind_of_thing_that_is_forgotten_is_found():
    findings = examine(Forgetful(), AFTER).findings
    assert {f.message for f in findings if f.tenant == "globex" and f.severity == "violation"} == {
        "globex's data remains in invoices (archive.db)",
        "globex's data remains in the folder files/globex",
        "globex's data remains in words (index)",
        "Reminder is still running after globex was deleted",
        "Erasure is still running after globex was deleted",
    }


class StopsNoRun(Archive):
    def runs_of(self, tenant):
        return []


class HasNoTombstone(Archive):
    offboarding = Offboarding()

    def mark(self, tenant):
        pass


class TrustsItsTombstone(Archive):
    def erase_data(self, tenant):
        if not self.is_deleted(tenant):
            super().erase_data(tenant)


class StepTrustsItsFirstAttempt(ByWorkflow):
    @activity.defn
    async def erase(self, tenant: str) -> None:
        if activity.info().attempt == 1:
            self.erase_data(tenant)


class TakesLongerThanItSays(ByWorkflow):
    offboarding = Offboarding(within=timedelta(days=7))


class MatchesByPrefix(Archive):
    def keys_of(self, tenant):
        return [key for key in self.index if key.startswith(tenant)]

    def runs_of(self, tenant):
        return [name for name in self.runs if name.startswith(tenant)]


class ShutsEveryoneOut(Archive):
    def is_deleted(self, tenant):
        return self.sql("SELECT count(*) FROM deleted") != [(0,)]

    def effects(self):
        return [Effect(key.partition("/")[0], key) for key in self.index]


@pytest.mark.parametrize(
    ("platform", "rule", "code", "words"),
    [
        (TakesLongerThanItSays, AFTER, "data-remains", "remains in words"),
        (StopsNoRun, MIDDLE, "work-goes-on", "Filing is still running"),
        (HasNoTombstone, MIDDLE, "late-write", "add_row was in flight"),
        (TrustsItsTombstone, CRASH, "data-remains", "remains in documents"),
        (StepTrustsItsFirstAttempt, CRASH, "data-remains", "remains in documents"),
        (ShutsEveryoneOut, OTHERS, "others-harmed", "acme2's effects changed"),
    ],
)
def test_each_mistake_is_found(platform, rule, code, words):
    adapter = platform()
    adapter.tenants = adapter.tenants[:1]
    findings = [f for f in examine(adapter, rule).findings if f.severity == "violation"]
    assert {finding.code for finding in findings} == {f"offboarding/{code}"} | (
        {"offboarding/work-goes-on"} if platform is TakesLongerThanItSays else set()
    )
    assert any(words in finding.message for finding in findings)


def test_a_namesake_is_provided_and_what_it_loses_is_found():
    verdict = examine(MatchesByPrefix(), OTHERS, stop_early=False)
    messages = {finding.message for finding in verdict.findings}
    assert "acme2 lost data in words when acme was deleted" in messages
    assert "acme2 lost open runs of Filing when acme was deleted" in messages
    assert not any("globex" in message for message in messages)


class KeepsInvoicesAndTakesAMonth(ByWorkflow):
    offboarding = Offboarding(within=timedelta(days=30), keeps=["invoices"])
    tables = ("documents",)


class TestADeclaredDesign(tenantkit.OffboardingSuite):
    adapter = KeepsInvoicesAndTakesAMonth()


class Endless(Archive):
    """A case is done once it is filed, and its workflow goes on. It serves no other tenants."""

    offboarding = Offboarding()
    stays_open = True

    async def start(self, client, case):
        if case.tenant.name not in ("acme", "globex"):
            raise LookupError(case.tenant.name)
        return await super().start(client, case)

    def turn_result(self, client, case):
        return f"{case.tenant.name}/{case.key}" in self.index or None


class TestAPlainHookAndWorkflowsThatNeverEnd(tenantkit.OffboardingSuite):
    adapter = Endless()


def test_a_deletion_workflow_is_waited_for_and_the_verdict_says_what_is_left():
    verdict = examine(ByWorkflow(), AFTER)
    assert verdict.findings == ()
    assert any("retention" in note for note in verdict.notes)
    assert any("a record of itself in deleted" in note for note in verdict.notes)


def test_a_late_write_only_warns_where_nothing_was_promised():
    platform = HasNoTombstone()
    platform.offboarding = None
    found = {(f.code, f.severity) for f in examine(platform, MIDDLE).findings}
    assert found == {("offboarding/late-write", "warning")}


def test_a_tenant_that_stored_nothing_proves_nothing():
    class StoresNothing(Archive):
        def is_deleted(self, tenant):
            return True

    [finding] = examine(StoresNothing(), AFTER).findings
    assert (finding.code, finding.severity) == ("offboarding/no-evidence", "inconclusive")


def test_what_expires_by_itself_is_not_blamed_on_the_deletion():
    class Expiring(ByWorkflow):
        def stubs(self, kit):
            def cached():
                is_fresh = kit.now < began + timedelta(days=1)
                return [tenantkit.Entry("cache", "globex/rate", 1)] if is_fresh else []

            began = kit.now
            self.outside_stores.append(Store("memory://cache", cached))

    assert examine(Expiring(), OTHERS).findings == ()


@pytest.mark.parametrize(
    ("hours", "rule", "codes"),
    [(24, AFTER, set()), (25, AFTER, {"offboarding/data-remains"}), (1, OTHERS, set())],
)
@pytest.mark.parametrize("is_field", [False, True], ids=["a key", "a hash's field"])
def test_a_key_may_be_left_to_expire_within_the_promised_time(
    hours, rule, codes, is_field, redis_url
):
    class Caching(Archive):
        tenants = Archive.tenants[:1]
        offboarding = Offboarding(within=timedelta(days=1))

        def world(self, folder):
            super().world(folder)
            cache.flushall()

        @activity.defn
        async def add_file(self, document: dict) -> None:
            key = f"cache:{document['tenant']}"
            if is_field:
                cache.hset(key, "text", document["text"])
                cache.execute_command("HEXPIRE", key, int(hours * 3600), "FIELDS", 1, "text")
            else:
                cache.set(key, document["text"], ex=timedelta(hours=hours))

    with redis.from_url(redis_url) as cache:
        assert {finding.code for finding in examine(Caching(), rule).findings} == codes


@pytest.mark.parametrize(
    ("name", "forgets", "keeps"),
    [
        *((name, forgets, ()) for name in ("all.jsonl", "all.json") for forgets in (True, False)),
        ("all.jsonl", True, ("*.jsonl",)),
    ],
)
def test_records_with_no_canary_in_a_shared_file(name, forgets, keeps):
    class Listing(Archive):
        offboarding = Offboarding(keeps=keeps)

        def world(self, folder):
            super().world(folder)
            self.records = []
            (folder / "plans.json").write_text('{"acme": "gold", "globex": "free"}')

        def save(self):
            lines = "".join(json.dumps({"tenant": t, "did": d}) + "\n" for t, d in self.records)
            by_id = {t.name: [d for o, d in self.records if o == t.name] for t in self.tenants}
            (self.folder / name).write_text(lines if name == "all.jsonl" else json.dumps(by_id))

        @activity.defn
        async def add_file(self, document: dict) -> None:
            self.records.append((document["tenant"], "filed"))
            self.save()

        def erase_files(self, tenant):
            self.records = [one for one in self.records if forgets or one[0] != tenant]
            self.records.append((tenant, "left"))
            self.save()

    codes = {finding.code for finding in examine(Listing(), AFTER).findings}
    assert codes == ({"offboarding/data-remains"} if forgets and not keeps else set())


class Scheduling(Archive):
    """Each case also makes a schedule, where the server has them."""

    async def start(self, client, case):
        name = f"digest/{case.tenant.name}"
        action = ScheduleActionStartWorkflow(Reminder.run, id=name, task_queue="archive")
        spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(days=365))])
        with suppress(RPCError, ScheduleAlreadyRunningError):
            await client.create_schedule(name, Schedule(action, spec))
        return await super().start(client, case)


def test_schedules_are_a_gap_on_the_time_skipping_server():
    verdict = examine(Scheduling(), AFTER)
    assert verdict.status == "inconclusive"
    assert all("schedules" in finding.message for finding in verdict.findings)


def test_a_schedule_that_outlives_its_tenant_is_found_on_the_dev_server():
    class ForgetsOneSchedule(Scheduling):
        pause = 0.01
        tenants = [Tenant("acme"), Tenant("acme-eu")]

        async def delete_tenant(self, client, tenant):
            await super().delete_tenant(client, tenant)
            if tenant.name == "acme":
                await client.get_schedule_handle("digest/acme").delete()

    require_tool("temporal", "temporalio-cli from conda-forge")
    verdict = examine(ForgetsOneSchedule(), AFTER, "dev")
    assert [finding.message for finding in verdict.findings if finding.fails] == [
        "after acme-eu was deleted, its schedule digest/acme-eu goes on"
    ]
