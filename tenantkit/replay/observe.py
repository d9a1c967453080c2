"""Watching the SDK replay a history: the commands that today's code issues, and from where."""

from __future__ import annotations

import dataclasses
import json
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from temporalio.api.failure.v1 import Failure
from temporalio.worker import (
    UnsandboxedWorkflowRunner,
    WorkflowInstance,
    WorkflowInstanceDetails,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from tenantkit.histories.history import History
from tenantkit.histories.runs import reset_in
from tenantkit.replay.guesses import Guess, watched
from tenantkit.sdk.activating import Activating, sparing_the_starved
from tenantkit.sdk.handlers import Handlers
from tenantkit.sdk.private import (
    UNDECODED_ARGUMENTS,
    Activation,
    Command,
    Completion,
    eviction_in,
    watch_commands,
)
from tenantkit.sdk.source_lines import Line, LineFinder, line_in_trace
from tenantkit.unpatched import time


@dataclass(frozen=True, slots=True)
class Issued:
    """A command as the code issued it, before any codec."""

    command: Command
    task: int
    """The id of the event that started its workflow task."""
    line: Line | None


@dataclass(frozen=True, kw_only=True)
class Raised:
    """An exception that escaped from the workflow code."""

    type: str
    message: str
    line: Line | None
    task: int = 0
    loading: bool = False
    """Whether it came from importing the workflow, before any of it ran."""
    decoding: bool = False
    """Whether it came from decoding a payload."""

    @staticmethod
    def from_exception(error: BaseException, *, task: int = 0, loading: bool = False) -> Raised:
        """Describe an exception that is at hand."""
        line = line_in_trace("".join(traceback.format_tb(error.__traceback__)))
        name = type(error).__name__
        return Raised(type=name, message=str(error), line=line, task=task, loading=loading)

    @staticmethod
    def from_failure(failure: Failure, task: int) -> Raised:
        """Describe an exception that the SDK has already converted."""
        # This wrapper hides the one fact that helps.
        if failure.message == UNDECODED_ARGUMENTS and failure.HasField("cause"):
            cause = Raised.from_failure(failure.cause, task)
            return dataclasses.replace(cause, decoding=True)
        text = {"message": failure.message, "stack_trace": failure.stack_trace}
        if failure.encoded_attributes.metadata.get("encoding") == b"json/plain":
            text |= json.loads(failure.encoded_attributes.data)
        return Raised(
            type=failure.application_failure_info.type or "an error",
            message=text["message"],
            line=line_in_trace(text["stack_trace"]),
            task=task,
        )


@dataclass
class Observation:
    """What one replay showed."""

    history: History
    guesses: list[Guess]
    ending_hidden: bool
    next_task: int | None = None
    """The start of a task that the run has yet to complete. Its commands are not compared."""
    is_failing: bool = False
    """Whether the run is stuck on that task."""
    has_interceptors: bool = False
    around_code: Callable[[], AbstractContextManager[None]] = nullcontext
    handlers: Handlers | None = None
    issued: list[Issued] = field(default_factory=list)
    entry: Line | None = None
    """Where the workflow's run method begins."""
    task: int = 0
    activations: int = 0
    raised: Raised | None = None
    refusal: Exception | None = None
    """Why the SDK's replayer failed the history, if it did."""
    stalled: bool = False
    latest: Activating | None = None
    """The last activation that ran the workflow's code."""
    busy_at: Line | None = None
    """Where the code was running when it was last seen to be slow."""


class ObservingRunner(WorkflowRunner):
    """The user's runner, sandbox and all, with an observer on each instance."""

    def __init__(
        self, runner: WorkflowRunner, current: Callable[[], Observation], types: set[str | None]
    ) -> None:
        self._runner = runner
        self._current = current
        self._types = types

    def set_worker_level_failure_exception_types(
        self, types: Sequence[type[BaseException]]
    ) -> None:
        """Pass them on."""
        self._runner.set_worker_level_failure_exception_types(types)

    def prepare_workflow(self, defn: Any) -> None:
        """Note the type. The SDK's runners only try an import here, which replay repeats."""
        self._types.add(defn.name)
        if type(self._runner) not in (SandboxedWorkflowRunner, UnsandboxedWorkflowRunner):
            self._runner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        """Create an instance that sees the recorded queue and namespace, not the replayer's."""
        seen = self._current()
        start = seen.history.events[0].workflow_execution_started_event_attributes
        code = getattr(det.defn.run_fn, "__code__", None)
        seen.entry = (code.co_filename, code.co_firstlineno) if code else None
        info = dataclasses.replace(
            det.info,
            task_queue=start.task_queue.name,
            namespace=seen.history.namespace,
            # The SDK's replayer gives a reset run the id that it had before.
            run_id=reset_in(seen.history.events)[1] or det.info.run_id,
        )
        seen.handlers = Handlers(det.defn)
        counting: Any = seen.handlers.interceptor
        observer = _Observer(seen)
        attach: Any = observer.attach
        det = dataclasses.replace(
            det,
            info=watched(info, seen.guesses),
            interceptor_classes=[counting, *det.interceptor_classes, attach],
        )
        try:
            instance = self._runner.create_instance(det)
        except (Exception, SystemExit) as error:
            seen.raised = Raised.from_exception(error, loading=True)
            raise RuntimeError("the workflow did not load") from None
        observer.wrap(instance)
        return instance


class _Observer:
    def __init__(self, seen: Observation) -> None:
        self._seen = seen
        self._lines: list[Line | None] = []
        self._running: Activating | None = None

    def attach(self, next_interceptor: Any) -> Any:
        """Poses as an interceptor class, which is the one hook that runs inside the instance."""
        finder = LineFinder(watch_commands(lambda: self._lines.append(finder.current())))
        return next_interceptor

    def wrap(self, instance: Any) -> None:
        activate = instance.activate
        instance.activate = lambda activation: self._activate(activate, activation)
        instance.get_thread_id = sparing_the_starved(instance.get_thread_id, lambda: self._running)

    def _activate(
        self, activate: Callable[[Activation], Completion], activation: Activation
    ) -> Completion:
        seen = self._seen
        evicting = eviction_in(activation) is not None
        if seen.stalled:
            return failed_completion()
        if not evicting:
            seen.task, seen.latest = activation.history_length, Activating(time.monotonic())
            self._running = seen.latest
        is_next = not evicting and seen.task == seen.next_task
        if is_next:
            activation.is_replaying = False  # So that a fix behind workflow.patched() runs.
        self._lines.clear()
        try:
            with nullcontext() if evicting else seen.around_code():
                completion = activate(activation)
        except BaseException as error:
            # SystemExit would end the event loop, and a failed eviction is retried forever.
            if not evicting:
                seen.raised = seen.raised or Raised.from_exception(error, task=seen.task)
            return failed_completion()
        finally:
            seen.activations += 1
            self._running = None
        if evicting:
            return completion
        if completion.HasField("failed"):
            seen.raised = seen.raised or Raised.from_failure(completion.failed.failure, seen.task)
        if seen.handlers:
            seen.handlers.note(activation, completion)
        if is_next and completion.HasField("successful"):
            del completion.successful.commands[:]  # There is no server to take them.
        # The SDK goes on to encode the payloads in place.
        copy = Completion()
        copy.CopyFrom(completion)
        lines = iter(self._lines)
        for command in copy.successful.commands:
            seen.issued.append(Issued(command, seen.task, next(lines, None) or seen.entry))
        return completion


def failed_completion() -> Completion:
    """Tells the SDK's core to give up on the run."""
    completion = Completion()
    completion.failed.failure.message = "the workflow task did not finish"
    return completion
