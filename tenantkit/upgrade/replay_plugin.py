"""A pytest plugin for `upgrade-check`: it replays a recording on the workers that tests build.

Only a test's own process has those workers' converters, interceptors and plugins. A test runs just
until it would start a workflow, when its workers and patches are in place, and only if needed.
"""

from __future__ import annotations

import asyncio
import contextlib
import pickle
from collections.abc import Coroutine, Generator
from pathlib import Path
from typing import Any

import pytest

from tenantkit.plugin.collection import is_suite
from tenantkit.plugin.options import settings_for
from tenantkit.upgrade.backlog import Backlog
from tenantkit.upgrade.workers import Hosts


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the plan's file."""
    parser.addoption("--tenantkit-plan", type=Path, help="for tenantkit's own commands")


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """One process has to know what is left."""
    if early_config.pluginmanager.has_plugin("xdist"):
        args.append("-n0")


def pytest_configure(config: pytest.Config) -> None:
    """A file that does not load must not stop the others."""
    config.option.continue_on_collection_errors = True
    config.pluginmanager.register(_Replayer(config))


class _Replayer:
    def __init__(self, config: pytest.Config) -> None:
        self._backlog = Backlog(pickle.loads(config.getoption("--tenantkit-plan").read_bytes()))
        self._hosts = Hosts(self._before_start)
        self._test, self._starts = "", 0
        self._is_over = self._is_replaying = self._is_in_body = False
        stack = contextlib.ExitStack()
        stack.enter_context(self._hosts.followed())
        config.add_cleanup(stack.close)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        rank = self._backlog.order([item.nodeid for item in items])
        items.sort(key=lambda item: rank(item.nodeid))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._hosts.end_test()
        self._test, self._starts = item.nodeid, 0
        self._is_over = not (self._backlog.has(item.nodeid) or self._backlog.has_homeless)
        if self._is_over:
            pytest.skip("its workers are not needed")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """A suite builds the same workers in every scenario, so an empty one will do."""
        if not is_suite(pyfuncitem.cls) or not hasattr(pyfuncitem.function, "rule"):
            return None
        from tenantkit.runtime.harness import Harness
        from tenantkit.suites.engine.pytest_outcomes import take_adapter

        suite: Any = pyfuncitem.instance
        take_adapter(suite, pyfuncitem)

        async def open_and_close() -> None:
            async with Harness(suite.adapter, checks=[], settings=settings_for(pyfuncitem.config)):
                pass

        _run(open_and_close())
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._is_in_body = call.when == "setup" and report.passed
        if call.when == "call" or (call.when == "setup" and not report.passed):
            if not self._is_over:
                _run(self._backlog.visit(item.nodeid, self._hosts.now()))
            self._is_over = True
            self._backlog.leave(item.nodeid)
        return report

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        is_whole = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if is_whole and session.testscollected:
            self._backlog.close()

    async def _before_start(self) -> None:
        backlog, hosts = self._backlog, self._hosts.now()
        self._starts += 1
        if self._is_over or self._is_replaying or not any(host.types for host in hosts):
            return
        self._is_replaying = True
        try:
            await backlog.visit(self._test, hosts)
        finally:
            self._is_replaying = False
        # A later run may have other patches, or a worker that has yet to be built.
        if backlog.has(self._test) and (
            self._starts < backlog.starts_of(self._test) or backlog.lacks_worker(self._test)
        ):
            return
        # pytest would give a shared fixture's skip to every test that uses it.
        if self._is_in_body:
            self._is_over = True
            pytest.skip("its workers have been used")


def _run(work: Coroutine[Any, Any, None]) -> None:
    # With a factory, a runner leaves the tests' own loop as the thread's current one.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(work)
