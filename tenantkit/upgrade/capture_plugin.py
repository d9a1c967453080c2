"""A pytest plugin for tenantkit's own commands: it saves the history of every run in every test."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Generator
from pathlib import Path

import pytest

from tenantkit.histories.store import safe_name, write_history
from tenantkit.model.fault import BAD_RESULTS
from tenantkit.model.files import write_file
from tenantkit.plugin.failures import records_of
from tenantkit.runtime.record import ScenarioRecord

INDEX = "test.txt"
"""In each test's folder: its id, and what its workers had, as JSON."""


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the folder to save into."""
    parser.addoption("--tenantkit-capture", type=Path, help="for tenantkit's own commands")


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Save before the main plugin lets go of the scenarios."""
    report = yield
    sound = [one for one in records_of(item) if _is_sound(one)]
    if call.when == "call" and report.passed and sound:
        folder = item.config.getoption("--tenantkit-capture") / folder_of(item.nodeid)
        histories = [history for one in sound for history in one.histories]
        for number, history in enumerate(histories, 1):
            file = folder / f"{number}-{safe_name(history.workflow_type)}.json"
            write_history(history, file, overwrite=True)
        if histories:
            index = {
                "test": item.nodeid,
                "sources": sorted({file for one in sound for file in one.sources}),
                # Queries leave no history events, so a deploy cannot break their replay.
                "registered": sorted({n for one in sound for n in one.registered - one.queries}),
                "dropped": sorted({name for one in sound for name in one.dropped_signals}),
            }
            write_file(folder / INDEX, json.dumps(index))
    return report


def folder_of(test: str) -> str:
    """The name of the folder that holds a test's histories."""
    digest = hashlib.sha256(test.encode(errors="replace")).hexdigest()[:8]
    return f"{safe_name(test.rpartition('::')[2])}-{digest}"


def _is_sound(record: ScenarioRecord) -> bool:
    """Whether the scenario ran normally. A deliberately broken one is unlike production."""
    if record.was_interrupted or any(fault.kind in BAD_RESULTS for fault in record.trace.faults):
        return False
    return not {"progress", "replay"} & {v.check for v in record.verdicts if v.status != "held"}
