"""Stubs: what a test puts in the place of an activity, a child or a Nexus operation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from temporalio.exceptions import TimeoutError as TemporalTimeout

from tenantkit.model.errors import UsageError
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.definitions import Signature
from tenantkit.sdk.private import Completion, variants

_TIMEOUTS = (
    "start_to_close_timeout",
    "schedule_to_close_timeout",
    "schedule_to_start_timeout",
    "heartbeat_timeout",
)


@dataclass(frozen=True)
class Answer:
    """One entry of a stub's sequence."""

    kind: Literal["returns", "raises", "runs", "generates", "real"]
    content: Any = None
    is_last: bool = False


class Stub:
    """Built by `kit.stub`. Answers chain into a sequence, and the last one repeats.

    Each tenant goes through the sequence on its own, so concurrent tenants cannot race for it.
    A stub with no answer only delays or holds: an earlier stub, or the real code, answers.
    """

    def __init__(self, rule: StubState, state: ScenarioState) -> None:
        self._rule = rule
        self._state = state

    def returns(self, value: Any = None, *, times: int = 1) -> Self:
        """Answer with this value."""
        return self._then(Answer("returns", value), times)

    def raises(self, error: BaseException | type[BaseException], *, times: int = 1) -> Self:
        """Fail with this error. Temporal retries as the workflow's retry policy says."""
        if error is TemporalTimeout or isinstance(error, TemporalTimeout):
            raise UsageError(
                "only the server can time a step out, and a made-up TimeoutError hangs it: "
                f"use kit.inject(Fault('hang', {self._rule.name!r}))"
            )
        if not issubclass(error if isinstance(error, type) else type(error), BaseException):
            raise UsageError(f"raises() takes an exception, not {error!r}")
        return self._then(Answer("raises", error), times)

    def runs(self, function: Callable[..., Any], *, times: int = 1) -> Self:
        """Answer by calling this plain or async function with the step's arguments."""
        if not callable(function):
            raise UsageError(f"runs() takes a function; for a value, use returns({function!r})")
        return self._then(Answer("runs", function), times)

    def runs_real(self, *, times: int = 1) -> Self:
        """Let the real activity answer, as in `.raises(Busy()).runs_real()`."""
        return self._then(Answer("real"), times)

    def generates(self, **fixed: Any) -> Self:
        """Answer with seeded, realistic data of the declared return type, but for these fields."""
        return self._then(Answer("generates", fixed), 1)

    def takes(self, duration: timedelta) -> Self:
        """Spend this much virtual time before each answer, heartbeating as needed."""
        if not isinstance(duration, timedelta) or duration < timedelta(0):
            raise UsageError(f"takes() needs a timedelta of zero or more, not {duration!r}")
        self._rule.duration = duration
        return self

    def holds(self, *, after: bool = False) -> Self:
        """Keep each call waiting until `release`: before its work, or after it if so asked."""
        self._rule.holding = "after" if after else "before"
        return self

    def fails_to_start(self) -> Self:
        """For a child workflow: the server refuses it, as when its id is taken."""
        self._rule.fails_to_start = True
        return self

    def optional(self) -> Self:
        """Let the test pass though nothing calls this stub."""
        self._rule.is_optional = True
        return self

    def expects(self, *, calls: int) -> Self:
        """Fail the test unless this stub gets exactly this many calls. Each retry is one."""
        if type(calls) is not int or calls < 0:
            raise UsageError(f"expects() takes a whole number of calls, not {calls!r}")
        self._rule.expected = calls
        return self

    def release(self) -> None:
        """Let the held calls go on, and hold no more."""
        self._rule.holding = None
        self._state.progress.tick()
        self._state.clock.notify()

    def remove(self) -> None:
        """Release the held calls, and take no new ones."""
        self._rule.removed = True
        self.release()

    @property
    def held(self) -> int:
        """How many calls are waiting for `release` now."""
        return self._rule.held

    def _then(self, answer: Answer, times: int) -> Self:
        if times < 1:
            raise UsageError("`times` counts from 1")
        self._rule.answers += [answer] * times
        return self


class StubState:
    """A stub's state, which the harness reads."""

    def __init__(
        self,
        name: str,
        *,
        signature: Signature | None,
        tenant: str | None,
        when: Callable[..., object] | None,
        is_default: bool,
        location: str,
        is_external: bool = False,
    ) -> None:
        self.name = name
        self.signature = signature
        self.tenant = tenant
        self.when = when
        self.is_default = is_default
        self.location = location
        self.is_external = is_external
        self.answers: list[Answer] = []
        self.duration: timedelta | None = None
        self.holding: Literal["before", "after"] | None = None
        self.held = 0
        self.extra_time = timedelta(0)
        """What is added to the timeouts of the steps that it holds."""
        self.removed = False
        self.calls = 0
        self.expected: int | None = None
        self.is_optional = is_default
        self.is_outside = False
        """Whether its name is a glob of the ids of workflows that are signalled or cancelled."""
        self.fails_to_start = False
        self._answered: Counter[str | None] = Counter()

    def next_answer(self, tenant: str | None) -> Answer:
        """The tenant's next entry of the sequence."""
        position = min(self._answered[tenant], len(self.answers) - 1)
        self._answered[tenant] += 1
        answer = self.answers[position]
        return Answer(answer.kind, answer.content, self._answered[tenant] > len(self.answers))


class Stubs:
    """The stubs of one scenario."""

    def __init__(self) -> None:
        self.rules: list[StubState] = []
        self.holds_give_way = False
        """Whether a hold ends rather than time its step out, or block an answer that is awaited."""
        self.let_go: set[Attempt] = set()
        """The attempts to which holds have given way."""
        self.for_any: Callable[[str], StubState | None] | None = None
        """Makes the rule for a step that has none, where no name is known beforehand."""

    def lengthen_timeouts(self, completion: Completion) -> None:
        """Give the activities that a workflow schedules the time for which they will be held."""
        for kind, step in variants(completion.successful.commands):
            rules = self.named(step.activity_type) if kind == "schedule_activity" else ()
            if extra := max((rule.extra_time for rule in rules if rule.holding), default=None):
                for timeout in (getattr(step, name) for name in _TIMEOUTS):
                    if length := timeout.ToTimedelta():
                        timeout.FromTimedelta(length + extra)

    def named(self, name: str) -> list[StubState]:
        """The live rules for a step, whatever their tenant."""
        if self.for_any and not self.ever(name) and (made := self.for_any(name)):
            self.rules.append(made)
        return [rule for rule in self.rules if rule.name == name and not rule.removed]

    def ever(self, name: str) -> bool:
        """Whether a step has had a stub, even one that is removed by now."""
        return any(rule.name == name for rule in self.rules)

    def answers(
        self,
        name: str,
        tenant: str | None,
        payloads: Sequence[Payload],
        signature: Signature | None,
        converter: PayloadConverter,
    ) -> bool:
        """Whether a stub has an answer for a call whose arguments are still payloads."""
        args = decoded_arguments(payloads, signature, converter)
        return any(rule.answers for rule in self.matching(name, tenant, args))

    def matching(self, name: str, tenant: str | None, args: Sequence[Any]) -> list[StubState]:
        """The rules that apply, up to the first that answers.

        A test's come before an adapter's, narrow before broad, and later before earlier.
        """
        candidates = [rule for rule in reversed(self.named(name)) if rule.tenant in (None, tenant)]
        candidates.sort(key=lambda r: (r.is_default, r.when is None, r.tenant is None))
        rules = [rule for rule in candidates if rule.when is None or rule.when(*args)]
        answering = [rule for rule in rules if rule.answers]
        return [rule for rule in rules if not rule.answers] + answering[:1]


def decoded_arguments(
    payloads: Sequence[Payload], signature: Signature | None, converter: PayloadConverter
) -> list[Any]:
    """As the SDK decodes them: with the declared types only if the counts match."""
    declared = list((signature and signature.arg_types) or ())
    return converter.from_payloads(payloads, declared if len(declared) == len(payloads) else None)
