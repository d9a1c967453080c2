"""Recording why an activity task failed, also where the SDK fails it before any interceptor."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker
from typing_extensions import is_typeddict

from tenantkit.contracts.validate import bare, field_types, with_causes
from tenantkit.model.options import AttemptError
from tenantkit.model.trace import Refusal
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.definitions import signature_of, step_name
from tenantkit.sdk.private import UNDECODED_ARGUMENTS, UNREGISTERED_ACTIVITY, is_before_interceptors


def note_error(state: ScenarioState, worker: Worker, task: Any, error: Exception) -> None:
    """A standalone activity has no run, and its caller gets the error itself."""
    run = state.runs.by_id.get(task.workflow_execution.run_id)
    if run is None:
        return
    reason: Literal["unregistered", "arguments"] = "arguments"
    if not is_before_interceptors(error):
        _note_type(state, run, task, error)
        why = _misfit(worker, task, error)
    elif UNREGISTERED_ACTIVITY in str(error):
        reason, why = "unregistered", ""
    else:
        why = _undecoded(error)
    if why is not None:
        refusal = Refusal(
            reason=reason,
            step=task.activity_type,
            step_id=task.activity_id,
            is_local=task.is_local,
            namespace=run.namespace,
            run_id=run.run_id,
            workflow_type=run.workflow_type,
            task_queue=worker.task_queue,
            error=why,
        )
        state.recorder.refusals[refusal] = None


def _note_type(state: ScenarioState, run: LiveRun, task: Any, error: Exception) -> None:
    # Not every server passes the policy on.
    policy = run.retry_policies.get(task.activity_id, task.retry_policy)
    if listed := policy.non_retryable_error_types:
        raised = attempt_error(run.run_id, task.activity_type, error, listed)
        raised = replace(raised, step_id=task.activity_id, attempt=task.attempt)
        state.recorder.attempt_errors.append(raised)


def attempt_error(run_id: str, step: str, error: Exception, listed: Iterable[str]) -> AttemptError:
    """The error's type is as the SDK's failure converter gives it."""
    return AttemptError(
        run_id=run_id,
        step=step,
        type=(error.type or "") if isinstance(error, ApplicationError) else type(error).__name__,
        classes=tuple(f"{c.__module__}.{c.__qualname__}" for c in type(error).__mro__[:-1]),
        non_retryable_types=tuple(listed),
    )


def _undecoded(error: Exception) -> str | None:
    """Only the payload converter's word counts, since a codec may merely have lost its keys."""
    cause = error.__cause__
    if cause is None or UNDECODED_ARGUMENTS not in str(error):
        return None
    functions = (frame.f_code.co_name for frame, _ in traceback.walk_tb(cause.__traceback__))
    return with_causes(cause) if "from_payloads" in functions else None


def _misfit(worker: Worker, task: Any, error: Exception) -> str | None:
    """A wrong count proves nothing by itself, since an interceptor may add an argument."""
    slips = [cause for cause in _chain(error) if isinstance(cause, TypeError | AttributeError)]
    functions = active_config(worker)["activities"] if slips else ()
    function = next((f for f in functions if step_name(f) == task.activity_type), None)
    if function is None:
        return None
    count = len(task.input)
    return next(filter(None, (_due_to_count(slip, function, count) for slip in slips)), None)


def _due_to_count(slip: Exception, function: Callable[..., Any], count: int) -> str | None:
    if isinstance(slip, AttributeError):
        signature = signature_of(function)
        hints = signature.arg_types or () if signature else ()
        if count < len(hints) and isinstance(slip.obj, dict):
            for position, hint in enumerate(hints[:count]):
                if slip.name in field_types(bare(hint)) and not is_typeddict(bare(hint)):
                    return (
                        f"argument {position} arrived as a dict, since the SDK applies types only "
                        f"if all {len(hints)} arguments are given, even those with a default"
                    )
        return None
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        called = function if inspect.isroutine(function) else type(function).__call__
        return str(slip) if str(slip).startswith(f"{called.__qualname__}() ") else None
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An interceptor may have wrapped the error."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
