"""A pytest plugin for tenantkit's own commands: it saves the history of every run in every test."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Generator
from pathlib import Path

import pytest

from tenantkit.histories.store import safe_name, write_history
from tenantkit.model.fault import BAD_RESULTS
from tenantkit.model.files import write_file
from tenantkit.plugin import SCENARIOS
from tenantkit.plugin.failures import Local, local, trace_of
from tenantkit.runtime.workers.catch_all import is_catch_all

INDEX = "test.txt"
"""In each test's folder: its id, and what its workers had, as JSON."""


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the folder to save into."""
    parser.addoption("--tenantkit-capture", type=Path, help="for tenantkit's own commands")


def pytest_configure(config: pytest.Config) -> None:
    """Only this process's scenarios can be saved."""
    config.option.tenantkit_jobs = 1


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Save before the main plugin lets go of the scenarios."""
    report = yield
    sound = [one for one in local(item.stash.get(SCENARIOS, ())) if _is_sound(one)]
    if call.when == "call" and report.passed and sound:
        folder = item.config.getoption("--tenantkit-capture") / folder_of(item.nodeid)
        histories = [history for one in sound for history in one.histories]
        for number, history in enumerate(histories, 1):
            file = folder / f"{number}-{safe_name(history.workflow_type)}.json"
            write_history(history, file, overwrite=True)
        if histories:
            index = {
                "test": item.nodeid,
                "sources": sorted({file for one in sound for file in sources_of(one)}),
                "registered": sorted({name for one in sound for name in one.registered}),
                "dropped": sorted({name for one in sound for name in _dropped_signals(one)}),
            }
            write_file(folder / INDEX, json.dumps(index))
    return report


def folder_of(test: str) -> str:
    """The name of the folder that holds a test's histories."""
    digest = hashlib.sha256(test.encode(errors="replace")).hexdigest()[:8]
    return f"{safe_name(test.rpartition('::')[2])}-{digest}"


def _is_sound(scenario: Local) -> bool:
    """Whether the scenario ran normally. A deliberately broken one is unlike production."""
    trace = trace_of(scenario)
    if trace is None or any(fault.kind in BAD_RESULTS for fault in trace.faults):
        return False
    checks = {verdict.check for verdict in scenario.verdicts if verdict.status != "held"}
    return not (checks & {"progress", "replay"} or scenario._scenario.state.alarm.problem)


def _dropped_signals(scenario: Local) -> set[str]:
    runs = scenario._scenario.state.runs.by_id.values()
    return {name for run in runs if run.handlers for name in run.handlers.dropped}


def sources_of(scenario: Local) -> set[str]:
    """The files that its workers' workflows came from."""
    workers = (w for w in scenario._scenario.pool.workers.values() if not w.is_helper)
    flows = (flow for w in workers for flow in w.config["workflows"] if not is_catch_all(flow))
    return {getattr(inspect.getmodule(flow), "__file__", None) or "" for flow in flows} - {""}
