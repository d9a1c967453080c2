"""Noticing a suite as it is collected, without importing the suites for anyone else."""

from __future__ import annotations

import sys

import pytest

_SWEEPS = "tenantkit-sweeps"


def is_suite(candidate: object) -> bool:
    suites = sys.modules.get("tenantkit.suites.engine.suite")
    return bool(suites and isinstance(candidate, type) and issubclass(candidate, suites.Suite))


def plan_sweeps(config: pytest.Config) -> None:
    from tenantkit.plugin.sweeps import Sweeps

    if not config.pluginmanager.has_plugin(_SWEEPS):
        config.pluginmanager.register(Sweeps(config), _SWEEPS)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Prepare for a suite's rules."""
    if isinstance(collector, pytest.Class) and is_suite(collector.obj):
        from tenantkit.plugin.suites import ask_for_adapter

        ask_for_adapter(collector)
        plan_sweeps(collector.config)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A suite need not have an `adapter` fixture."""
    if is_suite(metafunc.cls):
        from tenantkit.plugin.suites import do_without_adapter

        do_without_adapter(metafunc)
