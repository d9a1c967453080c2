"""One test for each recorded history file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from temporalio.converter import DataConverter

from tenantkit.adapter import Adapter
from tenantkit.config.project import root_of, table_of
from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_source
from tenantkit.histories.result import HistoryResult
from tenantkit.histories.sources import Paths, Source, find_sources
from tenantkit.model.errors import CheckFailed, Inconclusive, UsageError
from tenantkit.model.verdict import Verdict, worst_status
from tenantkit.model.warnings import keep_warnings
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.loading import load_worker, rules_from, worker_from
from tenantkit.replay.rules import ReplayRules
from tenantkit.replay.selection import any_replayable
from tenantkit.report.results_text import format_result
from tenantkit.runtime.controls.worker_options import workers_of
from tenantkit.suites.engine.spelling import misspelt_settings
from tenantkit.unpatched import asyncio

_BUILT = pytest.StashKey[dict[type, list[dict[str, Any]]]]()


class ReplaySuite:
    """Subclass it to replay saved histories against today's code.

    What a subclass leaves unset comes from `[tool.tenantkit]` in pyproject.toml.
    """

    histories: Paths | None = None
    """Files or folders, relative to pytest's root folder."""
    workers: Adapter | Callable[..., Any] | str | None = None
    """An adapter, or a function that builds the workers, in place of the next three."""
    workflows: Sequence[type | str] | None = None
    data_converter: DataConverter | str | None = None
    worker_options: Mapping[str, Any] = {}
    """Any other arguments for the SDK's `Replayer`, such as `interceptors` or `plugins`."""
    rules: ReplayRules | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Make one test a file. A missing or empty folder makes one that fails."""
        if "history_file" not in metafunc.fixturenames:
            return
        root = root_of(metafunc.config)
        unset = "set `histories` on the class, or under [tool.tenantkit] in pyproject.toml"
        sources = find_sources(self._paths(metafunc.config)) or [
            Source("histories", problem=("none-found", unset))
        ]
        names = [_short_name(Path(source.name), root) for source in sources]
        metafunc.parametrize("history_file", sources, ids=names)

    def test_history_replays(self, history_file: Source, pytestconfig: pytest.Config) -> None:
        """Today's code takes the same steps as the recorded run, to the same places.

        If this fails, runs in flight would break or be rerouted on deploy. Put the change behind
        `workflow.patched()`, or accept the drift with a reason. Do not record the history again.
        """
        __tracebackhide__ = True
        for problem in misspelt_settings(type(self)):
            raise UsageError(problem)
        config = table_of(pytestconfig)
        results = asyncio.run(self._replay(history_file, pytestconfig))
        report = "\n\n".join(format_result(result) for result in results if result.findings)
        verdicts = [
            Verdict("replay", result.findings, {"events": result.verified or 0}, result.notes)
            for result in results
        ]
        keep_warnings(f for result in results if not result.is_set_aside for f in result.findings)
        if (status := worst_status(verdicts)) != "held":
            raise (CheckFailed if status == "violated" else Inconclusive)(report, verdicts)
        if all(result.is_set_aside for result in results):
            if not any_replayable(self._paths(pytestconfig), self._rules(config)):
                raise Inconclusive(f"no history could be replayed\n\n{report}", verdicts)
            pytest.skip(results[0].findings[0].message)
        if report:
            with warnings.catch_warnings(record=True):  # The summary has it; this is for -W error.
                warnings.warn(report, stacklevel=1)

    def _paths(self, config: pytest.Config) -> list[Path]:
        paths = self.histories or table_of(config).get("histories", ())
        roots = root_of(config), config.rootpath
        return [
            next((root / path for root in roots if (root / path).exists()), roots[0] / path)
            for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
        ]

    def _rules(self, config: Mapping[str, Any]) -> ReplayRules:
        return self.rules or rules_from(config)

    async def _worker(self, run: pytest.Config) -> Mapping[str, Any]:
        suite, config, built = type(self), table_of(run), run.stash.setdefault(_BUILT, {})
        # Read from the class, where a function is not yet a method.
        if source := suite.workers or (not self.workflows and config.get("workers")):
            if suite not in built:
                converter = self.data_converter or config.get("data-converter")
                built[suite] = await workers_of(source, converter)
            return {"workers": built[suite]}
        own = {"workflows": self.workflows, "data_converter": self.data_converter}
        worker = worker_from(config) | dict(self.worker_options)
        return load_worker(worker | {key: value for key, value in own.items() if value is not None})

    async def _replay(self, source: Source, run: pytest.Config) -> list[HistoryResult]:
        async with ReplayGate(await self._worker(run), self._rules(table_of(run))) as gate:
            return [
                found.as_result() if isinstance(found, Unreadable) else await gate.replay(found)
                for _, found in read_source(source)
            ]


def _short_name(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
