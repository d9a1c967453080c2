"""Refused activities and ineffective options, judged on traces built by hand."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tenantkit import Trace
from tenantkit.checks.options import ineffective_options
from tenantkit.checks.refusals import unserved_activities
from tenantkit.model.history import Event, Run
from tenantkit.model.options import AttemptError, ScheduleOptions, StepOptions
from tenantkit.model.store import from_plain, to_plain
from tenantkit.model.trace import Call, Queue, Refusal

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def run_with(*kinds, status="completed", step_id="1"):
    events = (
        Event(id=n, time=NOW, kind=kind, name="bill", step_id=step_id, task_queue="q")
        for n, kind in enumerate(kinds, 1)
    )
    return Run(workflow_id="w", run_id="r", workflow_type="Sale", status=status, events=(*events,))


def found(check, **parts):
    trace = Trace(**parts)
    findings = list(check(trace))
    assert list(check(from_plain(Trace, to_plain(trace)))) == findings
    return findings


LACKED = Refusal(reason="unregistered", step="bill", step_id="1", run_id="r", task_queue="q")
UNFIT = replace(LACKED, reason="arguments", error="no such field")
FAILED, COMPLETED = run_with("ActivityTaskFailed"), run_with("ActivityTaskCompleted")


@pytest.mark.parametrize(
    ("refusal", "run", "queue", "severities"),
    [
        (LACKED, FAILED, {"activities": ("ship",)}, ["violation"]),
        (LACKED, run_with(status="running"), {}, ["violation"]),
        (LACKED, COMPLETED, {}, []),
        (LACKED, FAILED, {"activities": ("bill",)}, ["warning"]),
        (LACKED, FAILED, {"has_other_activities": True}, ["warning"]),
        (LACKED, run_with("ActivityTaskCompleted", step_id="2"), {}, ["warning"]),
        (replace(LACKED, is_local=True), FAILED, {"has_other_activities": True}, ["violation"]),
        (UNFIT, FAILED, {"activities": ("bill",)}, ["violation"]),
        (UNFIT, COMPLETED, {"activities": ("bill",)}, []),
    ],
)
def test_a_refusal_accuses_unless_another_worker_may_serve(refusal, run, queue, severities):
    queues = (Queue(namespace="", name="q", **queue),)
    findings = found(unserved_activities, runs=(run,), refusals=(refusal,), queues=queues)

    assert [finding.severity for finding in findings] == severities


@pytest.mark.parametrize(
    ("before", "parts", "count"),
    [
        ((), {}, 1),
        (("ActivityTaskStarted",), {}, 0),
        ((), {"steps": ("bill",)}, 0),
        ((), {"queues": (Queue(namespace="", name="q", has_other_activities=True),)}, 0),
    ],
)
def test_an_unknown_activity_that_nobody_took_is_a_warning(before, parts, count):
    runs = (run_with(*before, "ActivityTaskTimedOut"),)
    findings = found(unserved_activities, runs=runs, **parts)

    assert [finding.severity for finding in findings] == ["warning"] * count


DECLINED = ("shop.errors.Declined", "shop.errors.Final", "builtins.Exception")
UNTYPED = ("shop.Gone", "temporalio.exceptions.ApplicationError")


@pytest.mark.parametrize(
    ("listed", "classes", "kind", "attempts", "advice"),
    [
        (["Final"], DECLINED, "Declined", 2, "list 'Declined'"),
        (["Other", "Exception"], DECLINED, "Declined", 2, "list 'Declined'"),
        (["shop.errors.Declined"], DECLINED, "Declined", 2, "list 'Declined'"),
        (["shop.Final"], DECLINED, "Declined", 2, "list 'Declined'"),
        (["Gone"], UNTYPED, "", 2, "type='Gone'"),
        (["codes.Lost"], UNTYPED, "Lost", 2, "list 'Lost'"),
        (["Final"], DECLINED, "Declined", 1, None),
        (["Final", "Declined"], DECLINED, "Declined", 2, None),
        (["bank.Declined"], DECLINED, "Declined", 2, None),
        (["DeclinedForGood", "errors"], DECLINED, "Declined", 2, None),
    ],
)
def test_a_listed_name_that_did_not_stop_a_retry(listed, classes, kind, attempts, advice):
    ids = {"run_id": "r", "step_id": "1"}
    error = AttemptError(
        step="bill", type=kind, classes=classes, non_retryable_types=(*listed,), **ids
    )
    calls = tuple(Call(name="bill", attempt=n + 1, started=NOW, **ids) for n in range(attempts))
    findings = found(ineffective_options, attempt_errors=(error,), calls=calls)

    assert [advice in finding.likely for finding in findings] == [True] * bool(advice)


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"attempts": 3, "run_timeout": 32}, True),
        ({"attempts": 3, "run_timeout": 33}, False),
        ({"attempts": 3}, False),
        ({"attempts": 3, "total_timeout": 20, "run_timeout": 25}, False),
        ({"total_timeout": 30, "run_timeout": 25}, True),
        ({"run_timeout": 25}, False),
        ({"attempts": 1, "run_timeout": 5}, False),
    ],
)
def test_a_run_timeout_is_held_against_bounded_retries(options, warns):
    step = StepOptions(run_id="r", step="bill", attempt_timeout=10, pauses=3, **options)
    findings = found(ineffective_options, step_options=(step,))

    assert [finding.code for finding in findings] == ["option/retries-cut-short"] * warns


@pytest.mark.parametrize(
    ("schedule", "runs", "attempts", "warns"),
    [
        ({}, (), 0, True),
        ({}, (COMPLETED,), 0, True),
        ({}, (COMPLETED,), 3, False),
        ({}, (run_with("WorkflowExecutionSignaled"),), 3, True),
        ({}, (run_with(status="running"),), 3, True),
        ({"has_timeout": True}, (), 0, False),
        ({"skips_overlaps": False}, (), 0, False),
        ({"repeats": False}, (), 0, False),
    ],
)
def test_a_schedule_needs_some_limit_on_its_runs(schedule, runs, attempts, warns):
    findings = found(
        ineffective_options,
        runs=runs,
        schedules=(ScheduleOptions(id="s", workflow_type="Sale", **schedule),),
        step_options=(StepOptions(run_id="r", step="bill", attempts=attempts, attempt_timeout=9),),
    )

    assert [finding.code for finding in findings] == ["option/schedule-can-stall"] * warns
