"""The histories that are left to replay. Any test may clear one, but only its own accuses it.

Most tests build the same workers, so one test's will do for nearly all. A history that does not
replay there may need its own test's patches or keys, and waits for that test.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import time_machine

from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.result import HistoryResult
from tenantkit.model.verdict import Finding, Place
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.rules import DROPPED_SIGNAL, AcceptedDrift, ReplayRules
from tenantkit.replay.selection import pinned_version, why_set_aside
from tenantkit.runtime.state.progress import PULSE
from tenantkit.unpatched import EPOCH, time
from tenantkit.upgrade.lines import Lines
from tenantkit.upgrade.plan import Plan, Replayed
from tenantkit.upgrade.recording import Recorded, Recording
from tenantkit.upgrade.workers import Host

# Another year, month, weekday and hour.
_LATER_SECONDS = (400 * 24 + 7) * 3600
_OTHERS_TRIED = 3
# A test that stands in is held up meanwhile, and has deadlines of its own.
_LONGEST_VISIT_SECONDS = 20


@dataclass(eq=False)
class _Entry:
    file: str
    test: Recorded
    type: str
    faults: set[tuple[str, int | None]]
    is_homeless: bool = False
    """Whether its own test is gone, or has had its turn with no worker for it."""
    tries: int = 0
    best: Replayed | None = None

    def read(self) -> History:
        [history] = read_histories(self.file)
        assert isinstance(history, History), history
        return history

    def news_in(self, answer: Replayed) -> tuple[int, int]:
        """How many of its findings the recording revision lacks: failing ones, and all."""
        new = [f for f in answer.result.findings if (f.code, f.event_id) not in self.faults]
        return sum(finding.fails for finding in new), len(new)


class Backlog:
    """Writes each history's outcome as soon as it is settled."""

    def __init__(self, plan: Plan) -> None:
        recording = Recording(plan.recording)
        self._plan = plan
        self._rules = dataclasses.replace(plan.rules, worker_version="*")
        self._lines = Lines(plan.traced)
        self._versions: set[str | None] = set()
        self._by_test: dict[str, list[_Entry]] = {}
        for file, test in recording.files.items():
            entry = _Entry(file, test, test.types[Path(file).name], recording.faults_of(file))
            self._by_test.setdefault(test.test, []).append(entry)

    def has(self, test: str) -> bool:
        """Whether any of this test's histories is left."""
        return test in self._by_test

    @property
    def has_homeless(self) -> bool:
        """Whether a history waits for any test that has a worker for it."""
        return any(entry.is_homeless for entry in self._entries())

    def starts_of(self, test: str) -> int:
        """How often the test started a workflow when it was recorded."""
        return self._by_test[test][0].test.starts

    def lacks_worker(self, test: str) -> bool:
        """Whether one of the test's histories has yet to meet a worker of that test's."""
        return any(entry.best is None for entry in self._by_test[test])

    def order(self, tests: Sequence[str]) -> Callable[[str], int]:
        """Note which tests this revision has, and give the key to sort them by.

        One that may be a recorded test under a new name comes first, as it has that one's patches.
        """
        gone = self._by_test.keys() - set(tests)
        for test in gone:
            self.leave(test)
        words = {word for test in gone for word in test.split("::")}
        return lambda test: 1 if self.has(test) else 2 if words.isdisjoint(test.split("::")) else 0

    async def visit(self, test: str, hosts: Sequence[Host]) -> None:
        """Replay what these workers can, under the conditions that the test has set up now."""
        types = {name for host in hosts for name in host.types}
        parts = {part for host in hosts for part in host.parts}
        self._versions |= {host.version for host in hosts if host.types}
        began = time.monotonic()
        entries = [entry for entry in self._entries() if types & {entry.type, None}]
        entries.sort(key=lambda entry: entry.test.test != test)
        later = EPOCH + time.perf_counter() + _LATER_SECONDS
        with time_machine.travel(later), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            async with ReplayGate({"workers": [host.options for host in hosts]}) as gate:
                gate.at_every_wait, gate.around_code = True, self._lines.tracing
                for entry in entries:
                    has_time = time.monotonic() - began < _LONGEST_VISIT_SECONDS
                    fits = has_time and entry.tries < _OTHERS_TRIED and parts >= {*entry.test.parts}
                    if entry.test.test == test or entry.is_homeless or fits:
                        await self._try(entry, gate, hosts, is_own=entry.test.test == test)

    def leave(self, test: str) -> None:
        """The test has had its turn, so what its histories showed stands."""
        for entry in list(self._by_test.get(test, ())):
            entry.is_homeless = True
            if entry.best:
                self._settle(entry, entry.best)

    def close(self) -> None:
        """Settle all that is left."""
        for entry in self._entries():
            history = entry.read()
            result = HistoryResult.of(history, "inconclusive")
            is_pinned = self._stays_behind(entry, history, self._versions)
            if reason := why_set_aside(history, self._rules):
                result = dataclasses.replace(result, findings=(_warning(*reason),))
            self._settle(entry, entry.best or Replayed(result, is_pinned=is_pinned))

    def _entries(self) -> list[_Entry]:
        return [entry for entries in self._by_test.values() for entry in entries]

    async def _try(
        self, entry: _Entry, gate: ReplayGate, hosts: Sequence[Host], *, is_own: bool
    ) -> None:
        history = entry.read()
        if self._stays_behind(entry, history, {h.version for h in hosts if entry.type in h.types}):
            result = HistoryResult.of(history, "inconclusive")
            return self._settle(entry, Replayed(result, is_pinned=True))
        gate.rules = self._rules_for(entry.test)
        result = await gate.replay(history)
        if is_own and not result.exit_status and not result.is_set_aside:
            result = _with_removed_steps(result, history, entry.test, hosts)
        answer = Replayed(result, self._lines.take())
        PULSE.beat()
        entry.tries += not is_own
        if (is_own or entry.is_homeless) and (
            entry.best is None or entry.news_in(answer) < entry.news_in(entry.best)
        ):
            entry.best = answer
        if result.is_set_aside or not entry.news_in(answer)[1]:
            self._settle(entry, answer)
        elif entry.is_homeless and entry.best and entry.tries >= _OTHERS_TRIED:
            self._settle(entry, entry.best)
        return None

    def _stays_behind(self, entry: _Entry, history: History, versions: set[str | None]) -> bool:
        """A pinned run meets the new code only if that is deployed under the same version."""
        version = entry.test.pinned.get(entry.type) or pinned_version(history.events)
        return bool(version and versions and version not in versions)

    def _settle(self, entry: _Entry, answer: Replayed) -> None:
        answer.append_to(self._plan.answers)
        self._by_test[entry.test.test].remove(entry)
        if not self._by_test[entry.test.test]:
            del self._by_test[entry.test.test]

    def _rules_for(self, test: Recorded) -> ReplayRules:
        reason = "the recorded run dropped it too"
        known = [AcceptedDrift(step=n, kind=DROPPED_SIGNAL, reason=reason) for n in test.dropped]
        return dataclasses.replace(self._rules, accept=[*self._rules.accept, *known])


def _warning(code: str, message: str, likely: str) -> Finding:
    return Finding(f"replay/{code}", message, severity="warning", likely=likely)


def _with_removed_steps(
    result: HistoryResult, history: History, test: Recorded, hosts: Sequence[Host]
) -> HistoryResult:
    removed = set(test.activities) - {name for host in hosts for name in host.activities}
    scheduled = {
        event.activity_task_scheduled_event_attributes.activity_type.name: event.event_id
        for event in reversed(history.events)
    }
    findings = [
        Finding(
            "replay/pending-step",
            f"a run schedules the activity {name}, which its test's workers no longer have",
            places=(Place("found", result.workflow_id, result.run_id, scheduled[name], name),),
            step=name,
        )
        for name in sorted(removed & scheduled.keys())
    ]
    status = "nondeterministic" if findings else result.status
    return dataclasses.replace(result, findings=(*result.findings, *findings), status=status)
