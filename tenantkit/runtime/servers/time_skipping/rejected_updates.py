"""Keeping a rejected update from changing how the next one is validated.

A real server forgets the workflow task of a rejected update, and this one records it. With the
cache off, the SDK then takes later tasks that have no commands for one long task. So a validator
would run before the workflow is given the results that it has in truth already had.
"""

from __future__ import annotations

from tenantkit.runtime.state.runs import LiveRun
from tenantkit.sdk.private import Activation, Completion, is_live, variants

_RESULTS = ("resolve_activity", "fire_timer", "resolve_child_workflow_execution")


class RejectedUpdates:
    """Its calls come on a workflow's thread."""

    def __init__(self) -> None:
        self._handled: dict[LiveRun, set[tuple[str, int]]] = {}
        """For each run that has rejected one, the results that led to no command since."""

    def note(self, run: LiveRun, activation: Activation, completion: Completion) -> None:
        """Follow a workflow task."""
        if not is_live(activation) or completion.HasField("failed"):
            return
        commands = list(variants(completion.successful.commands))
        rejections = [
            c for kind, c in commands if kind == "update_response" and c.HasField("rejected")
        ]
        if (rejections or run in self._handled) and len(rejections) == len(commands):
            results = ((k, job.seq) for k, job in variants(activation.jobs) if k in _RESULTS)
            self._handled.setdefault(run, set()).update(results)

    def split_off_earlier(self, run: LiveRun, activation: Activation) -> Activation | None:
        """Take out the jobs of earlier tasks, which are to be replayed before an update."""
        handled, jobs = self._handled.get(run, ()), list(variants(activation.jobs))
        old = [n for n, (k, job) in enumerate(jobs) if k in _RESULTS and (k, job.seq) in handled]
        if not (old and is_live(activation) and any(kind == "do_update" for kind, _ in jobs)):
            return None
        earlier = Activation()
        earlier.CopyFrom(activation)
        earlier.is_replaying = True
        for position in reversed(range(len(jobs))):
            del (activation if position in old else earlier).jobs[position]
        return earlier
