"""What is busy, blocked and due is a pure function of a snapshot, so these need no server."""

import copy
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.pending import Pending, PendingActivity, PendingOperation, PendingTask
from tenantkit.runtime.state.queues import Queues
from tenantkit.runtime.timing.idle import assess
from tenantkit.runtime.timing.snapshot import AttemptView, Described, RequestView, RunView, Snapshot

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
MARGIN = timedelta(milliseconds=40)
POLLED = Queues(polled=frozenset(("ns", "q", kind) for kind in ("workflow", "activity", "nexus")))
DOWN = Queues(down=frozenset({("ns", "q")}))
WAITING = [
    AttemptState.HELD,
    AttemptState.AWAITING_WORKFLOW,
    AttemptState.GIVEN_UP,
    AttemptState.HANDED_OFF,
    AttemptState.LOST,
]
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
later = st.integers(1, 10**6).map(lambda seconds: NOW + timedelta(seconds=seconds))


def run_view(run_id="r", pending=None, **more):
    pending = Pending(queue="q", **(pending or {}))
    return RunView(
        namespace="ns",
        workflow_id=run_id,
        run_id=run_id,
        workflow_type="W",
        pending=pending,
        **more,
    )


def with_activity(attempt=None, run_id="r", **more):
    """A run with one open activity, and its attempt if that is live."""
    activity = PendingActivity(event_id=5, activity_id="1", name="step", queue="q")
    last = attempt and AttemptView(name="step", run_id=run_id, activity_id="1", **attempt)
    run = run_view(
        run_id, {"activities": {5: activity}}, last_attempts={"1": last} if last else {}, **more
    )
    return run, [last] if last and last.state is not AttemptState.ENDED else []


def snapshot(*parts, queues=POLLED, **more):
    runs, attempts = [run for run, _ in parts], [a for _, live in parts for a in live]
    return Snapshot(
        now=NOW, runs=runs, attempts=attempts, queues=queues, timeout_margin=MARGIN, **more
    )


@st.composite
def idle_parts(draw):
    """Runs that sleep, wait for a retry, or have an attempt or an operation that waits."""
    parts = []
    for number in range(draw(st.integers(0, 5))):
        run_id, timers = f"idle-{number}", draw(st.lists(later, max_size=3))
        kind, deadline = draw(st.integers(0, 3)), draw(st.none() | later)
        if kind == 0:
            parts.append((run_view(run_id, timers=timers), []))
        elif kind == 1:
            attempt = {"state": draw(st.sampled_from(WAITING)), "deadline": deadline}
            parts.append(with_activity(attempt, run_id, timers=timers))
        elif kind == 2:
            attempt = {"state": AttemptState.ENDED, "status": "failed", "ended": NOW}
            parts.append(with_activity(attempt, run_id, timers=timers))
        else:
            operation = PendingOperation(
                event_id=5, endpoint="e", name="op", started=True, end_by=deadline
            )
            parts.append((run_view(run_id, {"operations": {5: operation}}, timers=timers), []))
    return parts


STARTING = PendingOperation(event_id=5, endpoint="e", name="op")
WORK = {
    "a run that is starting": (replace(run_view(), pending=Pending()), []),
    "a queued workflow task": (run_view(pending={"task": PendingTask(event_id=2)}), []),
    "a workflow task": (run_view(pending={"task": PendingTask(event_id=3, worker="w")}), []),
    "a signal in transit": (run_view(pending={"in_transit": {5: "Signal"}}), []),
    "a cancellation in transit": (run_view(is_cancelling=True), []),
    "a queued activity": with_activity(),
    "a running activity": with_activity({"state": AttemptState.WORKING, "deadline": NOW + HOUR}),
    "a released activity": with_activity({"state": AttemptState.HELD, "wakes": NOW}),
    "a completer": with_activity({"state": AttemptState.HANDED_OFF, "has_completer": True}),
    "a result in transit": with_activity({"state": AttemptState.ENDED, "status": "completed"}),
    "a failure in transit": with_activity(
        {"state": AttemptState.ENDED, "status": "failed", "ended": NOW},
        described={5: Described(attempt=1)},
    ),
    "a retry that is due": with_activity(
        {"state": AttemptState.ENDED, "status": "failed", "ended": NOW - HOUR}
    ),
    "a Nexus handler": (run_view(pending={"operations": {5: STARTING}}), []),
}


@seeded
@given(idle_parts())
def test_waiting_is_never_busy_and_nothing_is_due_in_the_past(parts):
    outlook = assess(snapshot(*parts))

    assert outlook.busy == []
    assert all(moment > NOW for moment, _ in outlook.due)


@seeded
@given(idle_parts(), st.sampled_from(sorted(WORK)))
def test_any_work_makes_any_scenario_busy(parts, work):
    assert assess(snapshot(*parts, WORK[work])).busy


@seeded
@given(idle_parts())
def test_no_jump_passes_a_timer_or_reaches_a_blocked_tasks_timeout(parts):
    outlook = assess(taken := snapshot(*parts))
    timeouts = [attempt.deadline for attempt in taken.attempts]
    timeouts += [op.end_by for run in taken.runs for op in run.pending.operations.values()]

    assert all(outlook.next_due <= timer for run in taken.runs for timer in run.timers)
    assert all(outlook.next_due <= timeout - MARGIN for timeout in timeouts if timeout)
    assert len(outlook.blocked) == len(timeouts)


@seeded
@given(idle_parts(), st.sampled_from(sorted(WORK)))
def test_the_outlook_is_the_sum_of_its_runs_and_changes_nothing(parts, work):
    parts = [*parts, WORK[work]]
    taken = snapshot(*parts)
    before = copy.deepcopy(taken)

    whole, alone = assess(taken), [assess(snapshot(part)) for part in reversed(parts)]

    assert taken == before
    for name in ("busy", "blocked", "due"):
        assert Counter(getattr(whole, name)) == Counter(e for o in alone for e in getattr(o, name))


@pytest.mark.parametrize("work", ["a queued workflow task", "a queued activity"])
def test_a_queued_task_is_blocked_in_an_outage_and_reported_without_one(work):
    down, unpolled = (assess(snapshot(WORK[work], queues=queues)) for queues in (DOWN, Queues()))

    assert (down.busy, down.blocked, down.unpolled) == ([], [None], [])
    assert [task.queue for task in unpolled.unpolled] == ["q"]


def test_a_dead_workers_task_is_blocked_until_it_times_out():
    task = PendingTask(event_id=3, worker="w", deadline=NOW + HOUR)
    part = (run_view(pending={"task": task}), [])

    outlook = assess(snapshot(part, dead_workers=frozenset({"w"})))

    assert (outlook.busy, outlook.blocked) == ([], [NOW + HOUR - MARGIN])


@pytest.mark.parametrize(("accepted", "is_busy"), [({"u"}, False), ({"other"}, True)])
def test_an_update_waits_on_its_workflow_only_once_it_is_accepted(accepted, is_busy):
    request = RequestView(kind="update", name="approve", run_id="r", update_id="u")

    outlook = assess(snapshot((run_view(pending={"updates": accepted}), []), requests=[request]))

    assert (bool(outlook.busy), outlook.waiting_requests) == (is_busy, not is_busy)


@pytest.mark.parametrize(
    ("kind", "is_busy"), [("query", False), ("update", False), ("signal", True)]
)
def test_a_question_that_the_server_has_dropped_does_not_stop_time(kind, is_busy):
    request = RequestView(kind=kind, name="ask", run_id="r", is_overdue=True)

    assert bool(assess(snapshot((run_view(), []), requests=[request])).busy) == is_busy
