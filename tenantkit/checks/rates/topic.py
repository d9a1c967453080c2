"""How rate limits fit into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.declared import Declaration, declared_step
from tenantkit.checks.rates.check import check_rate_limits
from tenantkit.checks.rates.part import RateLimit
from tenantkit.checks.shapes import are_names, length_problems
from tenantkit.checks.topic import Ending, Part, Topic
from tenantkit.model.policy import Policy


def _problems(limit: RateLimit) -> Iterator[str]:
    if not are_names(limit.steps):
        yield "`rate_limit.steps` must list activities, or their names"
    if not isinstance(limit.burst, int | float) or limit.burst < 1:
        yield "`rate_limit.burst` must be a number from 1 up"
    yield from length_problems("rate_limit.per", limit.per or 0)


def _declarations(policy: Policy) -> Iterator[Declaration]:
    if limit := policy.part(RateLimit):
        yield from (declared_step("`rate_limit.steps`", s) for s in dict.fromkeys(limit.steps))


RATE = Topic(
    "rate",
    check=check_rate_limits,
    part=Part("rate_limit", RateLimit, steps=["steps"], problems=_problems),
    endings={"over-rate": Ending("rate_limit", "rejected", is_limit=True)},
    declarations=_declarations,
)
