"""Running one of the explorer's paths in a scenario, and judging how it went."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from tenantkit.checks.registry import default_checks
from tenantkit.checks.steps import at_call, at_case, ending, severity_of_ending
from tenantkit.model.errors import NeedsTimeSkipping, TenantkitError, is_crash
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.controls.platform import activity_names
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.explorer.choices import Choice, Fork, Path
from tenantkit.suites.explorer.walk import Steering, Walk

__tracebackhide__ = True


@dataclass
class Taken:
    """What the exploration learns from one path."""

    ground: set[object]
    """The steps, and pairs of steps, that a second tenant has been taken over."""
    forks: list[Fork] = field(default_factory=list)
    registered: set[str] = field(default_factory=set)
    reached: set[str] = field(default_factory=set)
    waits_forever: bool = False
    unreachable: NeedsTimeSkipping | None = None


async def take_path(path: Path, ground: frozenset[object], lab: Lab) -> Taken:
    """Take one tenant along the path, and a second if it leaves the known ground."""
    when, taken, walks = f"on the path: {path}", Taken({*ground}), list[Walk]()
    checks = default_checks(lab.policy)
    lab.adapter = Steering(path).installed_in(lab.adapter)
    try:
        async with lab.scenario(*checks, when=when) as kit:
            taken.registered = set(activity_names(kit))
            for tenant in _tenants(lab):
                walks.append(Walk(lab, kit, path, tenant))
                # A case that never ends may hold what the next one would wait for.
                if not await walks[-1].go() or not _is_new_ground(path, kit, taken.ground):
                    break
    except NeedsTimeSkipping as error:
        taken.unreachable = error
        return taken
    except RuleEnded:
        if not walks or not kit.trace.cases:
            raise
    except TenantkitError:
        raise
    except Exception as error:
        if not path.choices:
            raise
        lab.add(Verdict("explorer", (_adapter_error(lab.quote(error)),)), when=when)
        return taken
    else:
        lab.add(Verdict("explorer", tuple(_findings(path, kit, walks[0]))), when=when)
        is_open = any(case.status == "running" for case in kit.trace.cases)
        taken.waits_forever = is_open and walks[0].is_silent
    taken.reached = {call.name for call in kit.trace.calls}
    if not path.choices and kit.trace.cases[0].status != "completed":
        return taken  # Every path from here would only repeat the finding.
    forks = walks[0].forks(kit.trace)
    met = {(fork.step, fork.nth) for fork in forks}
    missed = [choice for choice in path.choices if (choice.step, choice.nth) not in met]
    if missed and not lab.is_violated:
        lab.add(Verdict("explorer", (_unrepeatable(missed[0]),)), when=when)
    else:
        taken.forks = forks
    return taken


def _tenants(lab: Lab) -> list[Tenant]:
    """Two, of different regions if possible, so that a leak or a fixed region shows."""
    first, *others = lab.tenants
    others.sort(key=lambda tenant: tenant.region == first.region)
    return [first, *others[:1]]


def _is_new_ground(path: Path, kit: Harness, known: set[object]) -> bool:
    """Whether the path is worth a second tenant: after a failure, only for a new step."""
    steps = [call.name for call in kit.calls()]
    ground = {*steps, *(() if path.fails_a_step else itertools.pairwise(steps))}
    is_new = not ground <= known
    known |= ground
    return is_new


def _findings(path: Path, kit: Harness, walk: Walk) -> Iterator[Finding]:
    for case in kit.trace.cases:
        if case.status == "running" and walk.is_silent:
            continue
        if case.status != "completed" and not path.choices:
            yield Finding(
                "suite/no-clean-run",
                f"an undisturbed case must complete, and this one is {ending(case)}",
                severity="inconclusive",
                places=(at_case(case),),
            )
        elif case.status == "running":
            yield Finding(
                "explorer/never-ends",
                f"{case.tenant}'s case never ends: no timer or step is left to wake it",
                severity=severity_of_ending(case),
                step=path.choices[-1].step,
                tenant=case.tenant,
                places=(at_case(case),),
            )
    yield from _crashes(kit.trace)


def _crashes(trace: Trace) -> Iterator[Finding]:
    """Under a bounded retry policy, a bug in an activity looks like any other failed step."""
    for call in {call.use: call for call in trace.calls}.values():
        if is_crash(call.error_type):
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
    )


def _adapter_error(error: str) -> Finding:
    return Finding(
        "explorer/adapter-error",
        f"the adapter cannot cope with this path: {error}",
        severity="inconclusive",
    )
