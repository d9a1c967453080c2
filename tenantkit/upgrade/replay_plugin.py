"""A pytest plugin for `upgrade-check`: it replays recordings on the workers that tests build.

Only a test's own process has those workers' converters, interceptors and plugins.
"""

from __future__ import annotations

import asyncio
import dataclasses
import json
import pickle
import time
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import time_machine

from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.result import HistoryResult
from tenantkit.model.files import write_file
from tenantkit.plugin.options import settings_for
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.rules import DROPPED_SIGNAL, AcceptedDrift, ReplayRules
from tenantkit.runtime.controls.worker_options import options_of
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.record import sources_in, workers_in
from tenantkit.sdk.definitions import step_name
from tenantkit.stash import SCENARIOS
from tenantkit.suites.engine.pytest_outcomes import take_adapter
from tenantkit.suites.engine.suite import Suite
from tenantkit.upgrade.capture_plugin import INDEX, folder_of

# Another year, month, weekday and hour.
_LATER_SECONDS = (400 * 24 + 7) * 3600


@dataclasses.dataclass
class Plan:
    """What to replay. The plugin fills in the rest, and saves it back into its file."""

    folders: list[Path]
    rules: ReplayRules
    results: list[HistoryResult] | None = None
    sources: set[str] = dataclasses.field(default_factory=set)
    registered: set[str] = dataclasses.field(default_factory=set)


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the plan's file."""
    parser.addoption("--tenantkit-plan", type=Path, help="for tenantkit's own commands")


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """One process has to see every worker."""
    if early_config.pluginmanager.has_plugin("xdist"):
        args.append("-n0")


def pytest_configure(config: pytest.Config) -> None:
    """The tests' own outcomes do not matter here, so a failure must not stop them."""
    config.option.maxfail = 0
    config.pluginmanager.register(_Replayer(config.getoption("--tenantkit-plan")))


class _Replayer:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._plan: Plan = pickle.loads(file.read_bytes())
        self._results: list[HistoryResult] = []
        self._waiting = {
            folder.name: [one for one in read_histories(folder) if isinstance(one, History)]
            for folder in self._plan.folders
        }
        self._homeless: list[History] = []
        """Histories whose test is gone, or no longer has a worker for them."""
        self._workers: dict[object, dict[str, Any]] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items.sort(key=lambda item: folder_of(item.nodeid) not in self._waiting)
        for gone in self._waiting.keys() - {folder_of(item.nodeid) for item in items}:
            self._homeless += self._waiting.pop(gone)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if folder_of(item.nodeid) not in self._waiting and not self._homeless:
            pytest.skip("all its histories have found a worker")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """A suite builds the same workers in every scenario, so an empty one will do."""
        suite = pyfuncitem.instance
        if not isinstance(suite, Suite) or not hasattr(pyfuncitem.function, "rule"):
            return None
        take_adapter(suite, pyfuncitem)
        kit = Harness(suite.adapter, checks=[], settings=settings_for(pyfuncitem.config))
        pyfuncitem.stash[SCENARIOS].append(kit)

        async def open_and_close() -> None:
            async with kit:
                pass

        _run(open_and_close())
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" or not report.passed:
            ran = item.stash.get(SCENARIOS, ())
            workers = [worker for one in ran for worker in options_of(workers_in(one))]
            self._plan.sources |= {file for one in ran for file in sources_in(one)}
            self._plan.registered |= {name for one in ran for name in one.registered}
            self._workers |= {
                (w["task_queue"], *map(step_name, w["workflows"])): w for w in workers
            }
            own = self._waiting.pop(folder_of(item.nodeid), [])
            self._homeless += self._replay_those_with_a_worker(own, workers)
            if not self._waiting:
                everyone = list(self._workers.values())
                self._homeless = self._replay_those_with_a_worker(self._homeless, everyone)
        return report

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not self._waiting:
            self._results += (HistoryResult.of(one, "inconclusive") for one in self._homeless)
            self._plan.results = self._results
            write_file(self._file, pickle.dumps(self._plan))

    def _replay_those_with_a_worker(
        self, histories: list[History], workers: list[dict[str, Any]]
    ) -> list[History]:
        """Replay the histories that have a worker, and return the rest."""
        types = {step_name(flow) for worker in workers for flow in worker["workflows"]}
        by_folder: dict[Path | None, list[History]] = {}
        for history in histories:
            has_worker = bool(types & {history.workflow_type, None})
            by_folder.setdefault(Path(history.source).parent if has_worker else None, []).append(
                history
            )
        others = by_folder.pop(None, [])
        with time_machine.travel(time.time() + _LATER_SECONDS), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for folder, own in by_folder.items():
                _run(self._replay(own, workers, self._rules_for(Path(folder or ""))))
        return others

    async def _replay(
        self, histories: list[History], workers: list[dict[str, Any]], rules: ReplayRules
    ) -> None:
        # Prefer the newest worker: after a restart it has the test's final configuration.
        async with ReplayGate({"workers": workers[::-1]}, rules) as gate:
            gate.at_every_wait = True
            self._results += [await gate.replay(history) for history in histories]

    def _rules_for(self, folder: Path) -> ReplayRules:
        dropped = json.loads((folder / INDEX).read_bytes())["dropped"]
        reason = "the recorded run dropped it too"
        known = [AcceptedDrift(step=name, kind=DROPPED_SIGNAL, reason=reason) for name in dropped]
        return dataclasses.replace(self._plan.rules, accept=[*self._plan.rules.accept, *known])


def _run(work: Any) -> None:
    # With a factory, a runner leaves the tests' own loop as the thread's current one.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(work)
