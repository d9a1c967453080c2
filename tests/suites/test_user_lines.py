"""Each finding names the user's line, and a leak the variable that it came through."""

import functools
import logging
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

import tenantkit
from tenantkit import Finding, Verdict
from tenantkit.checks import check_isolation
from tenantkit.checks.locating import located
from tenantkit.model.verdict import Place
from tenantkit.report.grouping import failures_by_cause
from tenantkit.report.text import format_failures

LOG = logging.getLogger(__name__)
CACHE = {}
UNRELATED = []


def line(mark):
    lines = enumerate(Path(__file__).read_text().splitlines(), 1)
    return next(f"test_user_lines.py:{n}" for n, text in lines if text.endswith(f"# {mark}"))


def lines_of(finding):
    assert finding.location == finding.lines[0]
    return [Path(one).name for one in finding.lines]


def remember(note):
    return CACHE.setdefault("last", note)


def logged(function):
    @functools.wraps(function)
    async def wrapper(*args):
        return await function(*args)

    return wrapper


class Slot:
    __slots__ = ("last",)


class Desk:
    first = None

    def __init__(self, leak, folder):
        self.leak, self.notes, self.file = leak, [], folder / "notes.db"
        self.slot = Slot()

    @activity.defn
    @logged
    async def file_note(self, org: str, note: str) -> str:  # activity
        LOG.warning("filing %s", note)
        self.notes += [note] * (self.leak == "instance")
        Desk.first = Desk.first or (self.leak == "class" and note)
        if self.leak == "log":
            LOG.warning("after %s", remember(note))
            return note
        if self.leak == "slot":
            self.slot.last = getattr(self.slot, "last", note)
            return self.slot.last
        if self.leak == "statement":
            self.store(org, note)  # caller
        return remember(note) if self.leak == "module" else Desk.first or [*self.notes, note][0]

    def store(self, org, note):
        with closing(sqlite3.connect(self.file)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS notes (org, note)")
            db.execute("SELECT note FROM notes WHERE org = ?", [org]).fetchall()
            db.execute("SELECT note FROM notes").fetchall()  # statement
            db.execute("INSERT INTO notes VALUES (?, ?)", [org, note])


@workflow.defn(sandboxed=False)
class Note:
    is_void = False

    @workflow.run
    async def run(self, org: str, note: str) -> str:
        options = {"args": [org, note], "start_to_close_timeout": timedelta(seconds=30)}
        filed = await workflow.execute_activity("file_note", **options)  # step
        return "void" if self.is_void else filed

    @workflow.signal
    def void(self) -> None:  # handler
        self.is_void = True


async def void(client, case):  # entry point
    await client.get_workflow_handle(case.workflow_id).signal("void")


class Notes(tenantkit.Adapter):
    tenants = [tenantkit.Tenant("north"), tenantkit.Tenant("south")]
    tenant_of = ["input:0"]

    def __init__(self, leak=""):
        self.leak = leak

    def world(self, folder):
        CACHE.clear()
        Desk.first, self.desk = None, Desk(self.leak, folder)

    def workers(self, client):
        return [Worker(client, task_queue="q", workflows=[Note], activities=[self.desk.file_note])]

    async def start(self, client, case):  # start
        UNRELATED.append(case.canary)
        name, args = f"{case.tenant.name}/{case.key}", [case.tenant.name, case.canary]
        return await client.start_workflow(Note.run, args=args, id=name, task_queue="q")

    def act_as(self, client, actor, case):
        return {"ping": lambda: "pong", "void": lambda: void(client, case)}  # lambda


async def leak_in(tenant_harness, adapter):
    with pytest.raises(tenantkit.CheckFailed) as caught:  # noqa: PT012
        async with tenant_harness(adapter, checks=["isolation"]) as kit:
            for tenant in adapter.tenants:
                await (await kit.start(tenant)).result()
    return kit, caught.value


@pytest.mark.parametrize(
    ("leak", "variable"),
    [("module", f"{__name__}.CACHE"), ("class", "Desk.first"), ("instance", "Desk().notes")],
)
async def test_a_leak_names_the_activity_and_the_variable(tenant_harness, leak, variable):
    _, error = await leak_in(tenant_harness, Notes(leak))

    assert lines_of(error.findings[0]) == [line("activity"), line("step")]
    assert error.findings[0].variables == (variable,)
    assert f"held in  {variable}\n" in str(error)


async def test_a_statement_has_its_own_line_also_in_a_saved_trace(tenant_harness, tmp_path):
    kit, error = await leak_in(tenant_harness, Notes("statement"))
    tenantkit.save_trace(kit.trace, tmp_path / "trace.json")
    trace = tenantkit.load_trace(tmp_path / "trace.json")

    for findings in (error.findings, check_isolation(trace, kit.record.policy).findings):
        assert lines_of(findings[0])[:2] == [line("statement"), line("caller")]

    def at(finding):
        return located([Verdict("house", (finding,))], [trace])[0].findings[0]

    run = trace.runs[0]
    signal = Place("found", run.workflow_id, run.run_id, None, "signal void", step="void")
    for place in (signal, replace(signal, what="void", step="")):
        assert lines_of(at(Finding("house/a", "", places=(place,)))) == [line("handler")]
    outcome = replace(signal, what="failed: the order is void", step="")
    assert line("handler") not in lines_of(at(Finding("house/a", "", places=(outcome,))))
    assert lines_of(at(Finding("house/a", "", step="file_note")))[0] == line("activity")
    swallowed = Finding("recovery/outcome-changed", "", step="file_note")
    assert lines_of(at(swallowed))[0] == line("step")
    doubt = Finding("suite/no-clean-run", "", severity="inconclusive")
    assert lines_of(at(doubt)) == [line("start")]
    assert at(replace(doubt, code="fault/never-fired")).location is None
    assert at(replace(swallowed, location="mine.py:1")).location == "mine.py:1"
    unlike = tuple(at(Finding("house/a", text)) for text in ("one thing", "another"))
    assert format_failures([Verdict("house", unlike)]).count("house/a") == 2


@pytest.mark.parametrize(
    ("leak", "variable"), [("log", f"{__name__}.CACHE"), ("slot", "Desk().slot")]
)
async def test_a_variable_is_found_behind_a_log_line_or_a_slot(tenant_harness, leak, variable):
    _, error = await leak_in(tenant_harness, Notes(leak))

    assert error.findings[0].variables == (variable,)


@workflow.defn(sandboxed=False)
class Thrice:
    @workflow.run
    async def run(self, org: str, note: str) -> None:
        options = {"args": [org, "a note"], "start_to_close_timeout": timedelta(seconds=30)}
        await workflow.execute_activity("file_note", **options)  # first use
        await workflow.execute_activity("file_note", activity_id="mine", **options)  # second use
        await workflow.execute_activity("file_note", **options)  # third use

    @workflow.update
    def amend(self, note: str) -> str:  # update
        return remember(note)


class Repeating(Notes):
    def workers(self, client):
        steps = [self.desk.file_note]
        return [Worker(client, task_queue="q", workflows=[Thrice], activities=steps)]

    async def start(self, client, case):
        name, args = f"{case.tenant.name}/{case.key}", [case.tenant.name, case.canary]
        return await client.start_workflow(Thrice.run, args=args, id=name, task_queue="q")


@pytest.mark.parametrize(("nth", "mark"), [(1, "first use"), (2, "second use"), (3, "third use")])
async def test_of_an_activitys_uses_the_one_that_was_struck_is_named(tenant_harness, nth, mark):
    async with tenant_harness(Repeating(), checks=[]) as kit:
        kit.inject(tenantkit.Fault("fail", "file_note", nth=nth))
        await (await kit.start("north")).result()

    [run] = kit.trace.runs
    begun = [event.id for event in run.events if event.kind == "ActivityTaskScheduled"]
    for event_id in (None, begun[nth - 1]):
        place = Place("found", run.workflow_id, run.run_id, event_id)
        finding = Finding("recovery/outcome-changed", "", step="file_note", places=(place,))
        [verdict] = located([Verdict("recovery", (finding,))], [kit.trace])
        assert lines_of(verdict.findings[0]) == [line(mark), line("activity")]


async def test_a_leak_in_an_updates_result_names_the_handler(tenant_harness):
    with pytest.raises(tenantkit.CheckFailed) as caught:  # noqa: PT012
        async with tenant_harness(Repeating(), checks=["isolation"]) as kit:
            kit.stub("file_note").holds()
            for tenant in ("north", "south"):
                await (await kit.start(tenant)).update("amend", kit.canary(tenant))

    first = caught.value.findings[0]
    assert (first.step, first.variables) == ("amend", (f"{__name__}.CACHE",))
    assert lines_of(first) == [line("update")]


@workflow.defn(sandboxed=False)
class Open(Note):
    @workflow.run
    async def run(self, org: str, note: str) -> str:
        self.note = note
        return await super().run(org, note)

    @workflow.query
    def read(self) -> str:
        return self.note


def test_data_that_an_entry_point_hands_to_another_tenant_gets_no_advice_about_caches():
    class Adapter(Notes):
        def workers(self, client):
            return Worker(
                client, task_queue="q", workflows=[Open], activities=[self.desk.file_note]
            )

        async def start(self, client, case):
            name, args = f"{case.tenant.name}/{case.key}", [case.tenant.name, case.canary]
            return await client.start_workflow(Open.run, args=args, id=name, task_queue="q")

        def act_as(self, client, actor, case):
            return {"open": lambda: client.get_workflow_handle(case.workflow_id).query("read")}

    found = failures_of(Adapter("module"), "test_requests_across_tenants_reveal_and_change_nothing")

    advice = {one.step: one.likely for one in found if one.code == "isolation/foreign-data"}
    assert advice.get("open", advice.get("read")) == "check the caller against the run's owner"
    causes = [{one.code for one in same} for same in failures_by_cause([Verdict("", tuple(found))])]
    assert sorted(causes, key=len) == [
        {"isolation/foreign-data"},
        {"isolation/foreign-data", "isolation/foreign-access"},
    ]
    assert "cache" in advice["file_note"]


class Closed(Desk):
    @activity.defn
    async def file_note(self, org: str, note: str) -> str:
        raise ApplicationError("the desk is closed", non_retryable=True)  # raised


def test_a_clean_run_that_fails_names_the_line_that_raised():
    class Adapter(Notes):
        def world(self, folder):
            self.desk = Closed("", folder)

    [finding] = failures_of(Adapter())

    assert finding.code == "suite/no-clean-run"
    assert lines_of(finding) == [line("raised"), line("start")]


def test_a_change_by_another_tenant_names_the_entry_point():
    suite = tenantkit.IsolationSuite()
    suite.adapter = Notes()

    verdicts, _ = suite.examine("test_requests_across_tenants_reveal_and_change_nothing")

    findings = [finding for verdict in verdicts for finding in verdict.findings if finding.fails]
    assert {(f.code, f.step) for f in findings} == {("isolation/foreign-access", "void")}
    assert "through void" in findings[0].message
    assert lines_of(findings[0]) == [line("entry point"), line("lambda"), line("handler")]


def failures_of(adapter, rule="test_no_leak_one_after_another"):
    suite = tenantkit.IsolationSuite()
    suite.adapter = adapter
    verdicts, _ = suite.examine(rule, stop_early=False)
    return [finding for verdict in verdicts for finding in verdict.findings if finding.fails]


def test_a_locator_that_always_raises_is_quoted():
    adapter = Notes()
    adapter.tenant_of = [lambda sent: sent.args[0].tennant]

    with pytest.raises(tenantkit.UsageError, match="'str' object has no attribute 'tennant'"):
        failures_of(adapter)


async def test_arguments_that_do_not_decode_name_the_line_that_sent_them(tenant_harness):
    with pytest.raises(tenantkit.Stuck) as caught:  # noqa: PT012
        async with tenant_harness(Notes(), checks=[]) as kit:
            start = kit.client().start_workflow
            run = await start("Note", args=["north", 1], id="a", task_queue="q")  # sent
            await run.result()

    assert Path(caught.value.findings[0].location).name == line("sent")


async def test_a_repeat_of_a_cause_names_who_called_the_helper(tenant_harness):
    _, error = await leak_in(tenant_harness, Notes("statement"))
    first = replace(error.findings[0], location="a.py:1", lines=("a.py:1",))

    text = format_failures([Verdict("isolation", (first, error.findings[0]))])

    assert f"{line('statement')} via " in text
    assert line("caller") in text
