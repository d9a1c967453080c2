"""The branch explorer."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenantkit.checks.evidence import Evidence
from tenantkit.checks.steps import at_call, at_case, ending, severity_of_ending
from tenantkit.model.errors import NeedsTimeSkipping, TenantkitError
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.harness import Harness
from tenantkit.suites.base import Suite, rule
from tenantkit.suites.choices import Choice, Fork, Frontier, Path
from tenantkit.suites.lab import Lab, RuleEnded
from tenantkit.suites.walk import Steering, Walk

__tracebackhide__ = True

_PATHS_LISTED = 10
_CRASHES = ("AttributeError", "IndexError", "KeyError", "NameError", "TypeError")
_STEPS = Evidence("activities", "explorer/nothing-to-vary", "no path ran an activity")


class ExplorerSuite(Suite):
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
        await _Exploration(self, lab).run()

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
    def __init__(self, suite: ExplorerSuite, lab: Lab) -> None:
        self._suite = suite
        self._lab = lab
        self._steering = Steering()
        # A copy that gathers into the same verdicts and traces.
        self._steered = copy.copy(lab)
        self._steered.adapter = self._steering.installed_in(lab.adapter)
        self._steered.stops_early = False  # `keep_going` decides that.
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
        self._waiting_for_good: list[Path] = []
        self._unreachable: NeedsTimeSkipping | None = None

    async def run(self) -> None:
        while self._paths < self._suite.max_paths and not self._should_stop():
            path = self._frontier.pop()
            if path is None:
                break
            self._frontier.extend(path, await self._take(path))
            self._paths += 1
        self._lab.add(self._verdict())
        if self._unreachable is not None:
            raise self._unreachable

    def _should_stop(self) -> bool:
        suite, lab = self._suite, self._lab
        found = (f for v in lab.verdicts for f in v.findings if f.severity == "violation")
        is_new = (not suite._is_known(f, "test_every_branch_holds", lab.settings) for f in found)
        return not suite.keep_going and any(is_new)

    def _all_held(self) -> bool:
        return all(verdict.status == "held" for verdict in self._lab.verdicts)

    async def _take(self, path: Path) -> list[Fork]:
        lab, when = self._steered, f"on the path: {path}"
        checks = ["isolation"] + ["residency"] * any(tenant.region for tenant in lab.tenants)
        self._steering.follow(path)
        walks: list[Walk] = []
        try:
            async with lab.scenario(*checks, when=when) as kit:
                self._registered |= kit.registered
                for tenant in self._tenants():
                    walks.append(Walk(lab, kit, path, tenant))
                    # A case that never ends may hold what the next one would wait for.
                    if not await walks[-1].go() or not self._is_new_ground(path, kit):
                        break
        except NeedsTimeSkipping as error:
            self._unreachable = error
            return []
        except RuleEnded:
            if not walks or not kit.trace.cases:
                raise
        except TenantkitError:
            raise
        except Exception as error:
            if not path.choices:
                raise
            lab.add(Verdict("explorer", (_adapter_error(error),)), when=when)
            return []
        else:
            lab.add(Verdict("explorer", tuple(self._findings(path, kit, walks[0]))), when=when)
        self._reached |= {f"activity {call.name}" for call in kit.trace.calls}
        if not path.choices and kit.trace.cases[0].status != "completed":
            return []  # Every path from here would only repeat the finding.
        forks = walks[0].forks(kit.trace)
        met = {(fork.step, fork.nth) for fork in forks}
        missed = [choice for choice in path.choices if (choice.step, choice.nth) not in met]
        if missed and not lab.is_violated:
            lab.add(Verdict("explorer", (_unrepeatable(missed[0]),)), when=when)
            return []
        return forks

    def _tenants(self) -> list[Tenant]:
        """Two, of different regions if possible, so that a leak or a fixed region shows."""
        first, *others = self._lab.tenants
        others.sort(key=lambda tenant: tenant.region == first.region)
        return [first, *others[:1]]

    def _is_new_ground(self, path: Path, kit: Harness) -> bool:
        """Whether the path is worth a second tenant: after a failure, only for a new step."""
        steps = [call.name for call in kit.calls()]
        ground = {*steps, *(() if path.fails_a_step else itertools.pairwise(steps))}
        is_new = not ground <= self._ground
        self._ground |= ground
        return is_new

    def _findings(self, path: Path, kit: Harness, walk: Walk) -> Iterator[Finding]:
        for case in kit.trace.cases:
            if case.status == "running" and walk.is_silent:
                self._waiting_for_good.append(path)
            elif case.status != "completed" and not path.choices:
                yield Finding(
                    "suite/no-clean-run",
                    f"an undisturbed case must complete, and this one is {ending(case)}",
                    severity="inconclusive",
                    places=(at_case(case),),
                    likely="correct the adapter's start(), or add finish() for a case that waits",
                )
            elif case.status == "running":
                yield Finding(
                    "explorer/never-ends",
                    f"{case.tenant}'s case never ends: no timer or step is left to wake it",
                    severity=severity_of_ending(case),
                    step=path.choices[-1].step,
                    tenant=case.tenant,
                    places=(at_case(case),),
                    likely="a wait that nothing on this path satisfies; if it awaits a person, "
                    "describe that in the adapter's `reviews` or finish()",
                )
        yield from _crashes(kit.trace)

    def _verdict(self) -> Verdict:
        frontier, findings, notes = self._frontier, [], []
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
                    likely="raise max_paths, or leave paths out in rules_out()",
                    detail="\n".join(map(str, left[:_PATHS_LISTED])),
                )
            )
        elif self._paths == len(self._roots) and self._all_held() and not self._unreachable:
            findings.append(
                Finding(
                    "explorer/nothing-to-vary",
                    "the cases have no step or wait that could go another way",
                    severity="inconclusive",
                    likely="a case that runs no activity here, or a rules_out() that refuses all",
                )
            )
        elif spare:
            notes.append(
                f"every choice was taken; {len(spare)} or more further combinations were not, "
                f"such as: {spare[0]}"
            )
        unreached = sorted(n for n in self._registered - self._reached if n.startswith("activity "))
        if unreached and not self._should_stop():
            notes.append(f"no path reached {', '.join(unreached)}")
        notes += [f"waits for good when {path}" for path in self._waiting_for_good[:_PATHS_LISTED]]
        examined = {"paths": self._paths, "activities": len(self._reached)}
        examined["ruled out"] = frontier.ruled_out
        return Verdict("explorer", tuple(findings), examined, tuple(notes))


def _crashes(trace: Trace) -> Iterator[Finding]:
    """Under a bounded retry policy, a bug in an activity looks like any other failed step."""
    for call in {(call.run_id, call.step_id): call for call in trace.calls}.values():
        if call.error and call.error.partition(":")[0] in _CRASHES:
            yield Finding(
                "explorer/step-crashed",
                f"{call.name} cannot cope with what it is given: {call.error}",
                places=(at_call("found", call),),
                likely="a field or key that nothing on this path wrote",
                step=call.name,
                tenant=call.tenant,
            )


def _unrepeatable(choice: Choice) -> Finding:
    return Finding(
        "explorer/not-repeatable",
        f"the case did not come to {choice.step} again, so this was never tried: {choice}",
        severity="inconclusive",
        likely="a result that depends on chance or on an earlier scenario: stub it in the "
        "adapter, or reset it in world()",
    )


def _adapter_error(error: Exception) -> Finding:
    return Finding(
        "explorer/adapter-error",
        f"the adapter cannot cope with this path: {type(error).__name__}: {error}",
        severity="inconclusive",
        likely="finish(), outcome() or effects() expects the usual result",
    )
