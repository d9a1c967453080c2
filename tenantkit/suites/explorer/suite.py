"""The branch explorer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tenantkit.checks.evidence import Evidence
from tenantkit.model.errors import NeedsTimeSkipping
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.suite import SweepSuite, rule
from tenantkit.suites.engine.sweep import Unit, gather, outcomes
from tenantkit.suites.explorer.choices import Choice, Frontier, Path
from tenantkit.suites.explorer.paths import Taken, take_path

__tracebackhide__ = True

_PATHS_LISTED = 10
_WAVE = 8
_STEPS = Evidence("activities", "explorer/nothing-to-vary", "no path ran an activity")


class ExplorerSuite(SweepSuite):
    """Takes the branches that nobody wrote a test for."""

    _topic = "explorer"

    max_paths: int = 100
    """The budget. Each path is one scenario."""
    max_combinations: int = 20
    """How many of them may only combine answers that have each been taken already."""
    keep_going: bool = False
    """Whether to go on after the first path that breaks."""

    def rules_out(self, path: Sequence[Choice]) -> bool:
        """Override this to say that these choices cannot occur together."""
        return False

    @rule(sees=[_STEPS])
    async def test_every_branch_holds(self, lab: Lab) -> None:
        """Each step's result is varied over its enums, literals, booleans and optional fields,
        each step fails, and each wait gets every decision and silence.

        A failure names the path that breaks. Most often a later step needs a field that nothing
        on that path wrote. If production cannot take the path, say so in rules_out().
        """
        rule = "test_every_branch_holds"
        await _Exploration(self, lab, lambda f: self._is_known(f, rule, lab.settings)).run()

    async def _confirm_clean_run(self, lab: Lab) -> None:
        """Its first paths are the clean runs, of the kinds that `cases` lists."""

    def _kinds(self) -> Sequence[Mapping[str, Any]]:
        """One exploration starts from all of them, and from a review's options too."""
        return [{}]

    def _own_problems(self) -> Iterator[str]:
        yield from super()._own_problems()
        if type(self.max_paths) is not int or self.max_paths < 1:
            yield f"`max_paths` must be a whole number from 1 up, not {self.max_paths!r}"
        if type(self.max_combinations) is not int or self.max_combinations < 0:
            yield f"`max_combinations` must be a whole number, not {self.max_combinations!r}"


class _Exploration:
    def __init__(self, suite: ExplorerSuite, lab: Lab, is_known: Callable[[Finding], bool]) -> None:
        self._is_known = is_known
        self._suite = suite
        self._lab = lab
        cases = list(suite.cases)
        if lab.can_review and lab.case_options(review=True) not in cases:
            cases.append(lab.case_options(review=True))
        self._roots = [Path(options) for options in cases]
        self._frontier = Frontier(self._roots, suite.rules_out, suite.max_combinations)
        lab.topics |= {"review"} if lab.can_review else set()
        self._paths = 0
        self._registered: set[str] = set()
        self._reached: set[str] = set()
        self._ground: set[object] = set()
        self._waiting_forever: list[Path] = []
        self._unreachable: NeedsTimeSkipping | None = None

    async def run(self) -> None:
        while self._paths < self._suite.max_paths and not self._should_stop():
            paths = self._frontier.pop(min(_WAVE, self._suite.max_paths - self._paths))
            if not paths:
                break
            await self._take(paths)
        self._lab.add(self._verdict())
        if self._unreachable is not None:
            raise self._unreachable

    def _should_stop(self) -> bool:
        found = (f for v in self._lab.verdicts for f in v.findings if f.severity == "violation")
        return not self._suite.keep_going and not all(map(self._is_known, found))

    def _all_held(self) -> bool:
        return all(verdict.status == "held" for verdict in self._lab.verdicts)

    async def _take(self, paths: Sequence[Path]) -> None:
        lab, ground = self._lab, frozenset(self._ground)
        units = [
            Unit(
                str(path),
                partial(take_path, path, ground),
                step=path.choices[-1].step if path.choices else None,
                is_needed=not path.choices,
            )
            for path in paths
        ]
        path_of = {id(unit): path for unit, path in zip(units, paths, strict=True)}
        async for unit, outcome in outcomes(lab, units):
            await gather(lab, outcome)
            if outcome.result is None:
                raise RuleEnded
            self._learn(path_of[id(unit)], outcome.result)
            if self._should_stop():
                return

    def _learn(self, path: Path, taken: Taken) -> None:
        self._paths += 1
        self._ground |= taken.ground
        self._registered |= taken.registered
        self._reached |= taken.reached
        if taken.waits_forever:
            self._waiting_forever.append(path)
        self._unreachable = taken.unreachable or self._unreachable
        self._frontier.extend(path, taken.forks)

    def _verdict(self) -> Verdict:
        frontier, findings, notes = self._frontier, [], []
        plan = self._lab.plan
        is_whole = not (self._unreachable or plan.untried)
        left, spare = frontier.waiting(spare=False), frontier.waiting(spare=True)
        if self._should_stop():
            notes.append(
                f"stopped at the first broken path, with {len(left)} or more still to take"
            )
        elif left:
            findings.append(
                Finding(
                    "explorer/out-of-budget",
                    f"{self._paths} paths were not enough: {len(left)} or more were never taken",
                    severity="inconclusive",
                    detail="\n".join(map(str, left[:_PATHS_LISTED])),
                )
            )
        elif self._paths == len(self._roots) and self._all_held() and is_whole:
            findings.append(
                Finding(
                    "explorer/nothing-to-vary",
                    "the cases have no step or wait that could go another way",
                    severity="inconclusive",
                )
            )
        elif spare:
            notes.append(
                f"every choice was taken; {len(spare)} or more further combinations were not, "
                f"such as: {spare[0]}"
            )
        unreached = [f"activity {name}" for name in sorted(self._registered - self._reached)]
        if unreached and not self._should_stop() and not plan.is_partial:
            notes.append(f"no path reached {', '.join(unreached)}")
        notes += [f"waits forever when {path}" for path in self._waiting_forever[:_PATHS_LISTED]]
        examined = {"paths": self._paths, "activities": len(self._reached)}
        examined["ruled out"] = frontier.ruled_out
        return Verdict("explorer", tuple(findings), examined, tuple(notes))
