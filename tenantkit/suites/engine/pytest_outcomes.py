"""A rule as a pytest test: what it takes from pytest, and how its result is shown."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

import pytest

from tenantkit import NOT_CHECKED
from tenantkit.config.settings import Settings
from tenantkit.model.errors import CheckFailed, Inconclusive
from tenantkit.report.text import format_verdict, raise_unless_held
from tenantkit.stash import IS_PARTIAL, RECORDS, VERDICTS
from tenantkit.suites.engine.cache import Cache, Shared
from tenantkit.suites.engine.result import RuleResult
from tenantkit.suites.engine.sweep_plan import SweepPlan
from tenantkit.suites.engine.unclean import UncleanRuns, is_alike

__tracebackhide__ = True

PLAN = pytest.StashKey[SweepPlan]()
"""Where the plugin leaves the command line's plan for a rule."""
_CACHE = pytest.StashKey[Cache]()
_UNCLEAN = pytest.StashKey[list[tuple[object, object, UncleanRuns]]]()


def wants_adapter_fixture(suite: object) -> bool:
    """Whether the suite, or its class, has no adapter of its own."""
    given = inspect.getattr_static(suite, "adapter", None)
    # pytest 8.4 made fixtures objects. Before it, they were marked functions.
    is_fixture = inspect.isfunction(given) or type(given).__module__.startswith("_pytest.")
    return given is None or is_fixture


def take_adapter(suite: Any, item: pytest.Function) -> None:
    """A fixture called `adapter` stands in for the attribute, for this test alone."""
    if wants_adapter_fixture(suite) and "adapter" in item.funcargs:
        suite.adapter = item.funcargs["adapter"]


def parameters_of(item: pytest.Item) -> str:
    """The part of a test's name in brackets."""
    return str(item.callspec.id) if hasattr(item, "callspec") else ""


def shared_in(item: pytest.Item, adapter: object) -> Shared:
    """What this run's other tests of the adapter have found."""
    return item.config.stash.setdefault(_CACHE, Cache()).of(adapter, parameters_of(item))


def unclean_in(item: pytest.Function, adapter: object) -> UncleanRuns:
    """The clean runs that have failed for this adapter, or an equal one, in a test set up alike."""
    # pytest has no public way to tell two fixtures of one name apart.
    fixtures = item._fixtureinfo.name2fixturedefs.values()  # noqa: SLF001
    markers = [repr(marker) for marker in item.iter_markers()]
    set_up = ({id(found[-1]) for found in fixtures}, markers, parameters_of(item))
    known = item.config.stash.setdefault(_UNCLEAN, [])
    for other, others_set_up, runs in known:
        if others_set_up == set_up and is_alike(other, adapter):
            return runs
    known.append((adapter, set_up, runs := UncleanRuns()))
    known[:-1] = [one for one in known[:-1] if one[2]]
    return runs


def present(result: RuleResult, item: pytest.Function, settings: Settings, about: str) -> None:
    """Pass, fail, xfail or skip, and leave what the summary and the report need."""
    item.stash[VERDICTS], item.stash[IS_PARTIAL] = [*result.found], result.is_partial
    # A clean run may come from another test.
    item.stash[RECORDS] = [replace(record, rerun=settings.rerun) for record in result.records]
    item.user_properties += [(NOT_CHECKED, gap) for gap in result.gaps]
    if result.error:
        raise result.error
    # The failure itself says what its checks examined, and the others would only lengthen it.
    failed = {verdict.check for verdict in result.verdicts if verdict.status != "held"}
    shown = [replace(v, examined={}) for v in result.found if v.check in failed] or result.found
    item.add_report_section("call", "tenantkit verdicts", "\n".join(map(format_verdict, shown)))
    try:
        raise_unless_held([*result.verdicts, result.mix_ups], settings.rerun)
    except CheckFailed as error:
        if isinstance(error, Inconclusive):  # The rest says what a violation would mean.
            about = about.partition("\n\n")[0]
        raise type(error)(f"{error}\n\n{about}".rstrip(), error.verdicts) from None
    if why := result.known or result.not_checked:
        item.user_properties.append((NOT_CHECKED, why))
        (pytest.xfail if result.known else pytest.skip)(why)
