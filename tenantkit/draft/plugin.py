"""A pytest plugin for `tenantkit init`: it drafts an adapter from each test that passes."""

from __future__ import annotations

import inspect
import json
import traceback
import uuid
from collections.abc import Generator, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest

from tenantkit.draft.adapter import drafts_of
from tenantkit.draft.calls import Made, Watched, following
from tenantkit.draft.sqlite_writes import following_sqlite
from tenantkit.model.files import write_file
from tenantkit.runtime.watching.watch import Watch
from tenantkit.stash import SCENARIOS


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the folder to save into."""
    parser.addoption("--tenantkit-capture", type=Path, help="for tenantkit's own commands")
    parser.addoption("--tenantkit-keep-values", action="store_true", help="the same")


def pytest_configure(config: pytest.Config) -> None:
    """Draft as the tests run."""
    config.pluginmanager.register(_Drafter())


class _Drafter:
    def __init__(self) -> None:
        self._calls: list[Made] = []
        self._earlier: list[Made] = []
        self._fixtures: dict[str, Any] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._calls.clear()
        with following_sqlite(self._calls), following(self._calls):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        self._fixtures[fixturedef.argname], before = fixturedef, len(self._calls)
        try:
            return (yield)
        finally:
            for made in self._calls[before:]:
                made.fixture = made.fixture or fixturedef.argname
            if fixturedef.scope != "function":
                self._earlier += self._calls[before:]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Draft before the main plugin lets go of the scenarios."""
        report = yield
        folder = item.config.getoption("--tenantkit-capture")
        for draft in self._drafts(item) if call.when == "call" and report.passed else ():
            write_file(folder / f"{uuid.uuid4()}.json", json.dumps(draft))
        return report

    def _drafts(self, item: pytest.Item) -> Iterator[dict[str, Any]]:
        source = item.nodeid.partition("[")[0]  # A parameter's id may be a payload.
        about = {"test": source, "file": str(item.path)}
        about["patterns"] = item.config.getini("python_files")
        keeps_values = item.config.getoption("--tenantkit-keep-values")
        for owner in item.stash.get(SCENARIOS, ()):
            if isinstance(owner, Watch) and owner.record:
                test = Watched(
                    _code_of(item),
                    owner.record.trace,
                    list(self._calls),
                    self._earlier,
                    self._fixtures,
                    getattr(item, "funcargs", {}),
                    _has_time_limit(item.config),
                )
                try:
                    for draft in drafts_of(test, source, keeps_values=keeps_values):
                        yield about | asdict(draft)
                except Exception:  # Reading a user's objects runs the user's code.
                    yield about | {"error": traceback.format_exc()}


def _has_time_limit(config: pytest.Config) -> bool:
    try:
        return bool(config.getoption("timeout", None) or config.getini("timeout"))
    except ValueError:  # pytest-timeout is not installed.
        return False


def _code_of(item: pytest.Item) -> Any:
    return getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
