"""What is taken from a watched test: each workflow's recording, and how its worker was set up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from temporalio import worker

from tenantkit.model.errors import UsageError
from tenantkit.runtime.control.replay_options import replay_options
from tenantkit.runtime.rerun.recording import Recording, start_of
from tenantkit.runtime.state.conditions import Conditions
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.watching.watch import Watch
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.private import workflow_definition


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One workflow that a test ran, with its successors and children."""

    recording: Recording
    workflows: Sequence[type]
    activities: Sequence[Any]
    """For their names and types. They are given to no worker."""
    client_options: dict[str, Any]
    worker_options: dict[str, Any]
    interceptors: Sequence[worker.Interceptor]
    plugins: Sequence[worker.Plugin]
    queries: Sequence[str]
    """Those without arguments that the test asked."""
    bare_signals: Sequence[str]
    conditions: Conditions
    since: int


class WorkflowSideOf(worker.Interceptor):
    """What an interceptor does around an activity may reach a database, so it is left out."""

    def __init__(self, interceptor: worker.Interceptor) -> None:
        self._interceptor = interceptor

    def workflow_interceptor_class(self, input: worker.WorkflowInterceptorClassInput) -> Any:
        return self._interceptor.workflow_interceptor_class(input)


def subjects_in(watch: Watch) -> Iterator[tuple[str, Subject | str]]:
    """Each workflow's type, and its subject or the reason why it cannot run again."""
    runs = [run for run in watch.state.runs.by_id.values() if run.events]
    continued = {run.successor for run in runs}
    for run in (run for run in runs if run.parent is None and run not in continued):
        try:
            yield run.workflow_type, _subject(watch, run)
        except UsageError as reason:
            yield run.workflow_type, str(reason)


def _subject(watch: Watch, root: LiveRun) -> Subject:
    workers, conditions = watch.server.workers, watch.state.conditions
    if root.replay_on not in workers:
        raise UsageError("no worker in this process ran it")
    start = start_of(root.history())
    if start.parent_workflow_execution.workflow_id or start.cron_schedule:
        raise UsageError("a schedule, or a parent that was not watched, started it")
    family = [run for run in root.family() if run.events and run.replay_on in workers]
    for name in filter(None, (conditions.lost_for(run.run_id) for run in family)):
        raise UsageError(f"the test replaced {name} in a way that cannot be repeated")
    recording = Recording(run.history() for run in family)
    options = replay_options(workers[root.replay_on or ""])
    flows = {step_name(flow): flow for w in workers.values() for flow in w.config["workflows"]}
    for one in (workers[run.replay_on or ""] for run in reversed(family)):
        flows |= {step_name(flow): flow for flow in replay_options(one)["workflows"]}
    definition = workflow_definition(flows.get(root.workflow_type) or flows[None])
    asked = (m for m in watch.state.recorder.messages if m.workflow_id == root.workflow_id)
    names = {message.name for message in asked if message.kind == "query"}
    interceptors = [i for i in options["interceptors"] if _has_workflow_side(i)]
    return Subject(
        recording=recording,
        workflows=list(flows.values()),
        activities=[
            *options["activities"],
            *(step for one in workers.values() for step in one.config["activities"]),
        ],
        client_options={
            "namespace": root.namespace,
            "data_converter": options["data_converter"],
            "header_codec_behavior": options["header_codec_behavior"],
        },
        worker_options={
            "task_queue": start.task_queue.name,
            "workflow_runner": options["workflow_runner"],
            "workflow_failure_exception_types": options["workflow_failure_exception_types"],
        },
        interceptors=interceptors,
        plugins=options["plugins"],
        queries=[name for name in _without_arguments(definition.queries) if name in names],
        bare_signals=_without_arguments(definition.signals),
        conditions=conditions,
        since=conditions.since(root.run_id),
    )


def _has_workflow_side(interceptor: worker.Interceptor) -> bool:
    """The SDK's test environment adds one that production lacks."""
    kind, default = type(interceptor), worker.Interceptor.workflow_interceptor_class
    is_of_tests = kind.__module__.startswith("temporalio.testing")
    return kind.workflow_interceptor_class is not default and not is_of_tests


def _without_arguments(handlers: dict[str | None, Any]) -> list[str]:
    counts = {name: getattr(one.fn, "__code__", None) for name, one in handlers.items() if name}
    return [
        name
        for name, code in counts.items()
        if code and code.co_argcount == 1 and not hasattr(handlers[name].fn, "__wrapped__")
    ]
