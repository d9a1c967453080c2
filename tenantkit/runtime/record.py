"""What is kept of a scenario that has ended, and what tools may read of one that has not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenantkit.checks.locating import located
from tenantkit.histories.history import History
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.observers.saved_histories import without_credentials
from tenantkit.runtime.production import production_verdicts
from tenantkit.runtime.scenario import Scenario


@dataclass(frozen=True, eq=False, kw_only=True)
class ScenarioRecord:
    """All that reports, coverage and recordings know of a scenario. It holds nothing alive."""

    trace: Trace
    policy: Policy
    verdicts: Sequence[Verdict]
    """Empty if the scenario ended before it was judged."""
    warnings: Sequence[Finding]
    histories: Sequence[History]
    adapter_name: str
    rerun: str
    """The command that runs its test again."""
    registered: frozenset[str]
    """What the workers had, such as `activity charge` and `Order signal approve`."""
    queries: frozenset[str]
    """The query handlers among those."""
    unfetched: int
    """How many runs have no history here, since the server could no longer be asked."""
    dropped_signals: frozenset[str]
    show_values: bool
    is_in_coverage: bool = True

    def fit_to_commit(self, histories: Sequence[History]) -> Sequence[History]:
        """Some of its histories without their credentials, unless values were asked for."""
        return histories if self.show_values else without_credentials(histories, self.trace)


class ScenarioOwner:
    """What runs a scenario: a harness, or watch mode."""

    record: ScenarioRecord | None = None
    """Made once, as the scenario ends."""
    _opened: Scenario | None = None

    @property
    def histories(self) -> list[History]:
        """The raw history of each run that was not stubbed, complete once the block is left."""
        runs = self._opened.state.runs.by_id.values() if self._opened else ()
        return [run.history() for run in runs if run.events and not run.stubbed]

    @property
    def registered(self) -> set[str]:
        """What the workers have, such as `activity charge` and `Order signal approve`."""
        return self._opened.registered() if self._opened else set()

    def _make_record(
        self, trace: Trace, verdicts: Sequence[Verdict], *, is_judged: bool
    ) -> ScenarioRecord:
        assert self._opened is not None
        scenario, state = self._opened, self._opened.state
        # What was seen of a scenario that is not judged may explain why it failed.
        seen = [
            *verdicts,
            *([] if is_judged else located(production_verdicts(state, trace), [trace])),
        ]
        runs = state.runs.by_id.values()
        self.record = ScenarioRecord(
            trace=trace,
            policy=scenario.policy,
            verdicts=verdicts,
            warnings=[f for f in Verdict.merged("", seen).findings if not f.fails],
            histories=self.histories,
            adapter_name=type(scenario.adapter).__name__,
            rerun=scenario.settings.rerun,
            registered=frozenset(self.registered),
            queries=frozenset(scenario.handlers("query")),
            unfetched=sum(not run.events and not run.stubbed for run in runs),
            dropped_signals=frozenset(n for r in runs if r.handlers for n in r.handlers.dropped),
            show_values=state.show_values,
        )
        return self.record


def without_sent_values(owner: ScenarioOwner, text: str) -> str:
    """An error's text, without what the scenario's outside calls sent."""
    return str(owner._opened.state.quotes()(text)) if owner._opened else text


def take_interruption(owner: ScenarioOwner) -> BaseException | None:
    """The problem for which the watchdog has cancelled the test. The caller must raise it."""
    if owner._opened is None or owner._opened.state.alarm.problem is None:
        return None
    owner._opened.watchdog.delivered = True
    return owner._opened.state.alarm.problem
