"""One test for each recorded history file."""

from __future__ import annotations

import asyncio
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from temporalio.converter import DataConverter

from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_source
from tenantkit.histories.result import HistoryResult
from tenantkit.histories.sources import Paths, Source, find_sources
from tenantkit.model.config import load_config
from tenantkit.model.errors import CheckFailed, Inconclusive, UsageError
from tenantkit.model.verdict import Verdict, worst_status
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.loading import load_worker, rules_from, worker_from
from tenantkit.replay.rules import ReplayRules
from tenantkit.report.results_text import format_result
from tenantkit.suites.spelling import misspelt_settings


class ReplaySuite:
    """Subclass it to replay saved histories against today's code.

    What a subclass leaves unset comes from `[tool.tenantkit]` in pyproject.toml.
    """

    histories: Paths | None = None
    """Files or folders, relative to pytest's root folder."""
    workflows: Sequence[type | str] | None = None
    data_converter: DataConverter | str | None = None
    worker_options: Mapping[str, Any] = {}
    """Any other arguments for the SDK's `Replayer`, such as `interceptors` or `plugins`."""
    rules: ReplayRules | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Make one test a file. A missing or empty folder makes one that fails."""
        if "history_file" not in metafunc.fixturenames:
            return
        root = metafunc.config.rootpath
        paths = self.histories or load_config(root).get("histories", ())
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        unset = "set `histories` on the class, or under [tool.tenantkit] in pyproject.toml"
        sources = find_sources([root / path for path in paths]) or [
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
        results = asyncio.run(self._replay(history_file, load_config(pytestconfig.rootpath)))
        report = "\n\n".join(format_result(result) for result in results if result.findings)
        verdicts = [
            Verdict("replay", result.findings, {"events": result.verified or 0}, result.notes)
            for result in results
        ]
        if (status := worst_status(verdicts)) != "held":
            raise (CheckFailed if status == "violated" else Inconclusive)(report, verdicts)
        if report:
            warnings.warn(report, stacklevel=1)

    async def _replay(self, source: Source, config: Mapping[str, Any]) -> list[HistoryResult]:
        own = {"workflows": self.workflows, "data_converter": self.data_converter}
        worker = worker_from(config) | dict(self.worker_options)
        worker |= {key: value for key, value in own.items() if value is not None}
        async with ReplayGate(load_worker(worker), self.rules or rules_from(config)) as gate:
            return [
                found.as_result() if isinstance(found, Unreadable) else await gate.replay(found)
                for _, found in read_source(source)
            ]


def _short_name(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
