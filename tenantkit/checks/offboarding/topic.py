"""How offboarding fits into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.offboarding.part import Offboarding
from tenantkit.checks.shapes import is_list, length_problems
from tenantkit.checks.topic import Part, Topic


def _problems(offboarding: Offboarding) -> Iterator[str]:
    keeps = offboarding.keeps
    if not is_list(keeps) or not all(isinstance(glob, str) and glob for glob in keeps):
        yield "`offboarding.keeps` must be a list of globs, such as ['invoices', 'audit_*']"
    yield from length_problems("offboarding.within", offboarding.within or None)


OFFBOARDING = Topic(
    "offboarding", part=Part("offboarding", Offboarding, steps=[], problems=_problems)
)
