"""The pytest plugin. It imports nothing heavy until a test uses it."""

from __future__ import annotations

import contextlib
import os
from warnings import filterwarnings

import pytest

from tenantkit import unpatched  # noqa: F401  It must be imported before any test runs.
from tenantkit.config.project import pyprojects, table_of
from tenantkit.model.errors import UsageError
from tenantkit.model.warnings import Warnings
from tenantkit.plugin.collection import plan_sweeps, pytest_collectstart, pytest_generate_tests
from tenantkit.plugin.fixtures import (
    pytest_pyfunc_call,
    pytest_runtest_call,
    pytest_runtest_logfinish,
    tenant_harness,
    tenantkit_settings,
)
from tenantkit.plugin.importing import without_rewriting
from tenantkit.plugin.options import (
    SEED,
    WATCH_OPTIONS,
    pytest_addoption,
    pytest_configure_node,
    wants_coverage,
    wants_digests,
)
from tenantkit.plugin.reporting import (
    WARNINGS,
    pytest_fold_failures,
    pytest_list_repeats,
    pytest_runtest_makereport,
    pytest_terminal_summary,
)
from tenantkit.plugin.stuck_threads import pytest_runtest_protocol, pytest_sessionfinish

# pytest finds its hooks and fixtures here by name.
__all__ = [
    "pytest_addoption",
    "pytest_collectstart",
    "pytest_configure",
    "pytest_configure_node",
    "pytest_fold_failures",
    "pytest_generate_tests",
    "pytest_list_repeats",
    "pytest_pyfunc_call",
    "pytest_runtest_call",
    "pytest_runtest_logfinish",
    "pytest_runtest_makereport",
    "pytest_runtest_protocol",
    "pytest_sessionfinish",
    "pytest_terminal_summary",
    "tenant_harness",
    "tenantkit_settings",
]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Choose one seed for the whole run, and gather results if a report or coverage needs them."""
    # We bring pytest-asyncio, whose advice means nothing to a project that has not set it up.
    if not _uses_pytest_asyncio(config):
        filterwarnings("ignore", '.*"asyncio_default_fixture_loop_scope" is unset')
    given = config.getoption("--tenantkit-seed")
    chosen = int.from_bytes(os.urandom(4)) % 100_000 if given is None else given
    config.stash[SEED] = getattr(config, "workerinput", {}).get("tenantkit_seed", chosen)
    stack = contextlib.ExitStack()
    config.stash[WARNINGS] = stack.enter_context(Warnings())
    stack.enter_context(without_rewriting())
    config.add_cleanup(stack.close)
    if wants_digests(config) and not hasattr(config, "workerinput"):
        from tenantkit.plugin.summary import SessionReporter

        config.pluginmanager.register(
            SessionReporter(config, shows_coverage=wants_coverage(config))
        )
    config.addinivalue_line(
        "markers", "tenantkit_allow(*codes): findings that a watched test causes on purpose"
    )
    # Under xdist only the workers collect, and they cannot report a wrong option.
    if any(config.getoption(f"--tenantkit-{name}") for name in ("shard", "time-budget")):
        plan_sweeps(config)
    if _may_watch(config):
        _watch(config)


def _uses_pytest_asyncio(config: pytest.Config) -> bool:
    return bool(config.inipath and b"asyncio_mode" in config.inipath.read_bytes())


def _may_watch(config: pytest.Config) -> bool:
    """Every pytest run comes through here, so the settings are parsed only if they may say so."""
    if any(config.getoption(f"--tenantkit-{name}") for name in WATCH_OPTIONS):
        return True
    texts = (file.read_bytes() for file in pyprojects(config))
    tables = [text.partition(b"tenantkit")[2] for text in texts]
    return any(b"watch" in table or b"disturb" in table for table in tables)


def _watch(config: pytest.Config) -> None:
    try:
        disturbs = config.getoption("--tenantkit-disturb") or table_of(config).get("disturb")
        mode = table_of(config).get("watch", "off")
        mode = "fail" if disturbs and mode == "off" else mode
        mode = "fail" if config.getoption("--tenantkit-watch") else mode
        mode = "report" if config.getoption("--tenantkit-report-only") else mode
        if mode != "off":
            from tenantkit.plugin.watch import Watcher

            config.pluginmanager.register(Watcher(config, table_of(config), fails=mode == "fail"))
        if disturbs:
            from tenantkit.plugin.disturb.plugin import Disturber

            config.pluginmanager.register(Disturber(config, fails=mode == "fail"))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
