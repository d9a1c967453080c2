"""A pytest plugin for `tenantkit init`: it saves the traces of every test that passes."""

from __future__ import annotations

import uuid
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest

from tenantkit.model.store import save_trace
from tenantkit.runtime.watching.watch import Watch
from tenantkit.stash import SCENARIOS
from tenantkit.upgrade.pytest_process import OTHER, WATCHED


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the folder to save into."""
    parser.addoption("--tenantkit-capture", type=Path, help="for tenantkit's own commands")


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Save before the main plugin lets go of the scenarios."""
    report = yield
    for owner in item.stash.get(SCENARIOS, ()) if call.when == "call" and report.passed else ():
        if owner.record and owner.record.trace.runs:
            kind = WATCHED if isinstance(owner, Watch) else OTHER
            file = item.config.getoption("--tenantkit-capture") / kind / f"{uuid.uuid4()}.json"
            # A header may hold the tenant's id. The folder is private, and is deleted once read.
            save_trace(replace(owner.record.trace, withheld={}), file)
    return report
