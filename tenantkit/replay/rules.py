"""What counts as drift, and which drift fails."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tenantkit.model.errors import UsageError

ROUTING = ("queue", "namespace", "target")
DRIFT_KINDS = (
    *ROUTING,
    "input",
    "headers",
    "memo",
    "search-attributes",
    "timer",
    "timeouts",
    "retry",
    "priority",
    "options",
    "result",
)
DROPPED_SIGNAL = "dropped-signal"
"""Not a drift kind: it always fails, unless an `AcceptedDrift` entry accepts it."""
_GROUPS = {"all": DRIFT_KINDS, "routing": ROUTING, "none": ()}
_SPELLINGS = {"header": "headers", "timeout": "timeouts", "retry-policy": "retry"}
# These differ on every run by design.
_TRACING_HEADERS = (
    "_tracer-data",
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "x-b3-*",
    "sentry-trace",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-datadog-*",
    "dd_trace_span",
    "*langsmith*",
    "__openai_span",
)


def drift_kinds(names: str | Collection[str]) -> frozenset[str]:
    """The kinds that a list or a comma-separated text names. `all`, `routing` and `none` too."""
    kinds: set[str] = set()
    for given in (names if isinstance(names, str) else ",".join(names)).split(",") if names else ():
        name = given.strip().lower().removeprefix("replay/").removesuffix("-drift")
        name = _SPELLINGS.get(name, name)
        if name not in _GROUPS and name not in DRIFT_KINDS:
            choices = ", ".join([*_GROUPS, *DRIFT_KINDS])
            raise UsageError(f"{given!r} is not a drift kind; choose from {choices}")
        kinds.update(_GROUPS.get(name, (name,)))
    return frozenset(kinds)


@dataclass(frozen=True, kw_only=True)
class AcceptedDrift:
    """An intended change to one step, which replay reports as a note instead of a finding."""

    step: str
    """The step's name in findings, or a glob: an activity, a child workflow type, a signal, or a
    kind of step such as `timer`.
    """
    kind: str
    reason: str
    workflow: str | None = None
    """If set, accept the change only in this workflow type."""
    to: str | None = None
    """If set, accept it only if the new queue, namespace or target matches this glob."""
    path: str | None = None
    """If set, accept it only in fields matching this glob, as in `input 0.tags (order only)`."""

    def __post_init__(self) -> None:
        self._kinds()
        if not self.reason.strip():
            raise UsageError(f"the accepted drift of {self.step!r} needs a reason")

    def covers(self, workflow: str, step: str, kind: str, now: str, path: str = "") -> bool:
        """Whether this is the change that was accepted."""
        return (
            (self.step == step or fnmatchcase(step, self.step))
            and kind in self._kinds()
            and self.workflow in (None, workflow)
            and (self.to is None or fnmatchcase(now, self.to))
            and (self.path is None or fnmatchcase(path, self.path))
        )

    def _kinds(self) -> Collection[str]:
        return {DROPPED_SIGNAL} if self.kind == DROPPED_SIGNAL else drift_kinds(self.kind)


@dataclass(frozen=True, kw_only=True)
class ReplayRules:
    """How histories are judged."""

    fail_on_drift: str | Collection[str] = "routing"
    accept: Sequence[AcceptedDrift] = ()
    ignore_headers: Sequence[str] = ()
    """Globs of headers that differ on every run, besides the usual tracing ones."""
    workflow_id: str = ""
    """The value to use for histories that do not record one."""
    namespace: str = ""
    """The value to use for histories that do not record one."""
    show_values: bool = False
    """Whether findings may quote payloads and exception messages."""
    timeout: float = 20
    """Seconds that a replay may go without finishing a workflow task."""
    worker_version: str = ""
    """A glob of `deployment.build`. Runs that are pinned to any other version are not replayed."""

    def __post_init__(self) -> None:
        drift_kinds(self.fail_on_drift)
        if not 0 < self.timeout <= 86_400:
            raise UsageError(
                f"the replay timeout must be above 0 and at most one day: {self.timeout}"
            )

    def accepted(
        self, workflow: str, step: str, kind: str, now: str = "", path: str = ""
    ) -> AcceptedDrift | None:
        """The entry that accepts this change, if any does."""
        return next((a for a in self.accept if a.covers(workflow, step, kind, now, path)), None)

    def ignores_header(self, name: str) -> bool:
        """Whether changes to this header are ignored."""
        globs = (*_TRACING_HEADERS, *self.ignore_headers)
        return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)
