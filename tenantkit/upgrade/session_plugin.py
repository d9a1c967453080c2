"""A pytest plugin for tenantkit's own commands: every test runs, whatever `addopts` says."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from tenantkit.model.files import write_file
from tenantkit.model.warnings import EXPOSED

# These stop early, leave tests out or wait for a person.
_OVERRIDES = {
    "maxfail": 0,
    "lf": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "usepdb": False,
    "trace": False,
    "looponfail": False,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the folder through which the plugins report to the command."""
    parser.addoption("--tenantkit-exchange", type=Path, help="for tenantkit's own commands")
    # The command sets it, also in a project that has turned pytest's cache off.
    parser.addini("cache_dir", "the folder of pytest's cache")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Pass on a warning about the machine, since the command does not show pytest's summary."""
    report = yield
    for warning in map(json.loads, getattr(report, "tenantkit_warnings", ())):
        if warning["code"] == EXPOSED:
            file = item.config.getoption("--tenantkit-exchange") / f"{os.getpid()}.exposed"
            write_file(file, warning["message"])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Keep pytest-cov from starting: its threshold would fail a run in which every test passed."""
    early_config.known_args_namespace.no_cov = True
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Override the options before any plugin acts on them."""
    vars(config.option).update(_OVERRIDES)
    return (yield)
