"""Which steps of a tenant's cases wrote an item, and where they stood at its deletion."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from tenantkit.checks.offboarding.deletion import Deletion
from tenantkit.model.refs import StepUse
from tenantkit.model.stored import Item
from tenantkit.model.trace import Call, Trace

_STOPS = ("WorkflowExecutionTerminated", "WorkflowExecutionCancelRequested")


def storing_steps(trace: Trace) -> list[str]:
    """The activities that were seen to write to a store."""
    calls = trace.outside_calls
    return list(dict.fromkeys(c.step for c in calls if c.step and (c.written or c.changed)))


class Writes:
    """The deletion's own steps are left out, since they may record that it happened."""

    def __init__(self, trace: Trace, deletion: Deletion, own_steps: Collection[str]) -> None:
        began = deletion.before.order
        self._calls = {
            call.use: call
            for call in trace.calls
            if call.tenant in (None, deletion.tenant) and call.name not in own_steps
        }
        self._unfinished = {
            use for use, call in self._calls.items() if (call.end_order or began) >= began
        }
        stopped = {run.run_id for run in trace.runs if any(e.kind in _STOPS for e in run.events)}
        self.in_flight = {
            use
            for use in self._unfinished
            if self._calls[use].start_order < began and use.run_id in stopped
        }
        """The steps that a worker already had when the deletion stopped their runs."""
        self._writers: defaultdict[tuple[str, str, str], set[StepUse]] = defaultdict(set)
        self._written: set[str] = set()
        self._read: set[str] = set()
        for outside in trace.outside_calls:
            if outside.step not in own_steps:
                self._read |= {item.store for item in outside.read}
                self._written |= {outside.destination} if outside.write else set()
                self._written |= {item.store for item in (*outside.written, *outside.changed)}
            for item in (*outside.written, *outside.changed) if outside.use in self._calls else ():
                self._writers[item.store, item.collection, item.key].add(outside.use)

    def is_only_read(self, store: str) -> bool:
        """Whether cases read this store and never wrote to it."""
        return store in self._read and store not in self._written

    def of(self, item: Item) -> set[StepUse]:
        """The steps that wrote its key, or a row of its table whose key is not known."""
        keys = ((item.store, item.collection, key) for key in (item.key, ""))
        return {use for key in keys for use in self._writers.get(key, ())}

    def since_deletion(self, item: Item | None, *, is_new: bool) -> list[Call]:
        """The steps that may have written an item, or an effect, once the deletion had begun."""
        uses = self.of(item) if item else set()
        if not uses and is_new:
            uses = self._unfinished
        calls = (self._calls[use] for use in uses & self._unfinished)
        return sorted(calls, key=lambda call: call.start_order)
