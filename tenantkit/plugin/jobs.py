"""Spreading a rule's scenarios over other pytest processes, for `--tenantkit-jobs`."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import pickle
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import pytest

from tenantkit.model.errors import TenantkitError, UsageError
from tenantkit.plugin import SCENARIOS, settings_for
from tenantkit.plugin.job import Report, serve
from tenantkit.suites.engine.sweep import Outcome, Unit

__tracebackhide__ = True

# Each of a scenario's waits has a limit of its own. This one is for fixtures and frozen processes.
_TIMEOUTS_OF_SILENCE = 10
_SECONDS_TO_TEAR_DOWN = 60


@dataclass(eq=False)
class _Job:
    number: int
    process: Any
    pipe: Any
    output: Path
    position: int | None = None
    """That of the unit which it is running."""


class Jobs:
    """Each job collects the same tests, sets up the same fixtures, and runs units."""

    def __init__(self, config: pytest.Config, count: int, seed: int) -> None:
        self._config = config
        self._count = count
        self._seed = seed
        self._jobs: list[_Job] = []
        self._folder = tempfile.TemporaryDirectory(prefix="tenantkit-", ignore_cleanup_errors=True)

    def start(self) -> None:
        """Start the jobs that are not running."""
        invocation, context = self._config.invocation_params, multiprocessing.get_context("spawn")
        for number in {*range(1, self._count + 1)} - {job.number for job in self._jobs}:
            ours, theirs = context.Pipe()
            output = Path(self._folder.name, f"{number}.log")
            own = [f"--tenantkit-seed={self._seed}", "--tenantkit-jobs=1"]
            own.append(f"--basetemp={output.with_suffix('')}")
            arguments = theirs, number, invocation.dir, list(invocation.args), own, output
            process = context.Process(target=serve, args=arguments)
            process.start()
            theirs.close()
            self._jobs.append(_Job(number, process, ours, output))

    def run(self, item: pytest.Item, units: Iterator[Unit]) -> Generator[Outcome, None, None]:
        """Yield the units' outcomes in their order, whichever job ends first."""
        reports: dict[int, Report] = {}
        positions = itertools.count()
        try:
            for wanted in itertools.count():
                while True:
                    idle = [job for job in self._jobs if job.position is None]
                    for job, unit in zip(idle, units, strict=False):
                        self._send(job, item, unit, next(positions))
                    if wanted in reports or not self._busy():
                        break
                    reports |= self._listen()
                if wanted not in reports:
                    return
                outcome, scenarios = reports.pop(wanted).opened(item.instance.adapter)  # type: ignore[attr-defined]
                item.stash[SCENARIOS] += scenarios
                yield outcome
        except GeneratorExit:
            while self._busy():
                self._listen()
            raise

    def leave_test(self) -> None:
        """Have each job end the test that it is in. One that is still at work is killed."""
        for job in self._busy():
            self._stop(job, patience=0)
        for job in self._jobs:
            with contextlib.suppress(OSError):
                job.pipe.send(None)

    def close(self) -> None:
        """End the jobs."""
        for job in self._jobs:
            job.pipe.close()
        for job in list(self._jobs):
            self._stop(job, patience=_SECONDS_TO_TEAR_DOWN)
        self._folder.cleanup()

    def _busy(self) -> list[_Job]:
        return [job for job in self._jobs if job.position is not None]

    def _send(self, job: _Job, item: pytest.Item, unit: Unit, position: int) -> None:
        try:
            message = item.nodeid, pickle.dumps(unit)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(f"--tenantkit-jobs cannot pickle a case's options: {error}") from None
        job.position = position
        with contextlib.suppress(OSError):  # If it has died, listening will show that.
            job.pipe.send(message)

    def _listen(self) -> dict[int, Report]:
        seconds = settings_for(self._config).timeout * _TIMEOUTS_OF_SILENCE
        speaking = wait([job.pipe for job in self._busy()], seconds)
        if not speaking:
            raise self._error(self._busy()[0], f"said nothing for {seconds:g} seconds")
        reports = {}
        for job in [job for job in self._busy() if job.pipe in speaking]:
            assert job.position is not None
            try:
                reports[job.position], job.position = job.pipe.recv(), None
            except (EOFError, OSError):
                raise self._error(job, "ended before its scenario did") from None
        return reports

    def _error(self, job: _Job, what: str) -> TenantkitError:
        self._stop(job, patience=0)
        said = job.output.read_text(errors="replace")[-3000:] if job.output.exists() else ""
        return TenantkitError(
            f"job {job.number} of --tenantkit-jobs {what}. If the jobs share a database or a port, "
            f"give each its own by the variable TENANTKIT_JOB.\n\n{said}"
        )

    def _stop(self, job: _Job, *, patience: float) -> None:
        self._jobs.remove(job)
        job.process.join(patience)
        job.process.kill()
        job.process.join()
        job.pipe.close()
