"""Replaying files on every core, with results in the order of their sources."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait
from typing import Any

from tenantkit.histories.result import HistoryResult
from tenantkit.histories.sources import Paths, Source, find_sources
from tenantkit.model.errors import UsageError
from tenantkit.model.verdict import Finding
from tenantkit.replay.process import Share, serve
from tenantkit.replay.rules import ReplayRules
from tenantkit.replay.sampling import Skipped, left_out

# A file this large may hold many histories, so it is split among the processes.
_SPLIT_BYTES = 128 * 1024
# How far workers may run ahead of a slow file. It bounds the results held back for order.
_WINDOW = 512
_SECONDS_TO_LOAD = 120
_SECONDS_PER_EVENT = 0.02


def replay_histories(
    paths: Paths,
    worker: Mapping[str, Any],
    rules: ReplayRules | None = None,
    *,
    jobs: int | None = None,
    shard: tuple[int, int] = (1, 1),
    per_path: int | None = None,
    on_skip: Callable[[str], None] | None = None,
) -> Generator[HistoryResult, None, None]:
    """Replay every history under the paths in worker processes, and yield one result for each.

    `worker` holds keyword arguments for the SDK's `Replayer`. Workflows, the converter,
    interceptors, plugins and the runner may be given as `MODULE:NAME`, and must be if they cannot
    be pickled. `shard=(2, 5)` replays the second of five disjoint shards. `per_path=3` replays
    three histories per path through a workflow, and reports the rest as `replay/left-out`.
    """
    if not 1 <= shard[0] <= shard[1]:
        raise UsageError(f"shard {shard[0]}/{shard[1]} must be I/N with I from 1 to N")
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}")
    if per_path is not None and per_path < 1:
        raise UsageError(f"per_path must be at least 1, not {per_path}")
    sources, jobs = find_sources(paths, on_skip), jobs or _cores()
    if not sources:
        raise UsageError("no histories to replay: give a file or a folder")
    skipped = left_out(sources, per_path, jobs, _context()) if per_path else {}
    pool = _Pool(sources, dict(worker), rules or ReplayRules(), jobs)
    try:
        yield from pool.run(shard, skipped)
    finally:
        pool.close()


def _context() -> Any:
    """Forking saves importing the SDK again, but is safe only while there is one thread."""
    alone = sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    return multiprocessing.get_context("fork" if alone else "spawn")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@dataclass
class _File:
    unfinished: int
    results: list[tuple[int, HistoryResult]] = field(default_factory=list)


@dataclass(eq=False)
class _Worker:
    process: Any
    pipe: Any
    deadline: float
    ready: bool = False
    shares: deque[Share] = field(default_factory=deque)
    replaying: tuple[int, HistoryResult] | None = None


class _Pool:
    def __init__(
        self, sources: Sequence[Source], worker: Mapping[str, Any], rules: ReplayRules, jobs: int
    ) -> None:
        self._sources = sources
        self._worker = worker
        self._rules = rules
        self._jobs = jobs
        self._workers: list[_Worker] = []
        self._waiting: deque[Share] = deque()
        self._files: dict[int, _File] = {}

    def run(
        self, shard: tuple[int, int], skipped: Mapping[int, Skipped]
    ) -> Iterator[HistoryResult]:
        planned = 0
        for number in range(len(self._sources)):
            while planned < min(number + _WINDOW, len(self._sources)):
                shares = self._shares_of(planned, shard)
                results = []
                if file := skipped.get(planned):
                    results = [
                        r for r in file.results.items() if any(s.covers(r[0]) for s in shares)
                    ]
                    shares = [replace(s, left_out=frozenset(file.results)) for s in shares]
                    shares *= not file.is_whole
                self._files[planned] = _File(len(shares), results)
                self._waiting += shares
                planned += 1
            while self._files[number].unfinished:
                self._hand_out()
                self._listen()
            for _, result in sorted(self._files.pop(number).results, key=lambda item: item[0]):
                yield result

    def close(self) -> None:
        for worker in self._workers:
            with contextlib.suppress(OSError):
                worker.pipe.send(None)
        for worker in list(self._workers):
            # An idle worker gets a moment to run its plugins' clean-up.
            self._stop(worker, patience=0 if worker.shares else 2)

    def _shares_of(self, number: int, shard: tuple[int, int]) -> list[Share]:
        source, shards = self._sources[number], shard[1]
        # Counting from the file's number spreads files of one history over the shards too.
        first = (shard[0] - 1 - number) % shards
        if source.problem:  # Every shard must report a bad path.
            return [Share(number)]
        if source.size < _SPLIT_BYTES:
            return [Share(number, first, shards)]
        return [
            Share(number, first + job * shards, shards * self._jobs) for job in range(self._jobs)
        ]

    def _hand_out(self) -> None:
        while self._waiting:
            worker = min(self._workers, key=lambda worker: len(worker.shares), default=None)
            if worker is None or (worker.shares and len(self._workers) < self._jobs):
                worker = self._start()
            # Queueing a second share keeps the worker busy between files.
            if len(worker.shares) >= 2:
                return
            if worker.ready and not worker.shares:
                worker.deadline = time.monotonic() + _SECONDS_TO_LOAD
            worker.shares.append(self._waiting.popleft())
            with contextlib.suppress(OSError):  # If it has died, listening will show that.
                worker.pipe.send(worker.shares[-1])

    def _start(self) -> _Worker:
        context = _context()
        ours, theirs = context.Pipe()
        from_main = threading.current_thread() is threading.main_thread()
        arguments = theirs, self._sources, self._worker, self._rules, from_main
        process = context.Process(target=serve, args=arguments, daemon=True)
        try:
            process.start()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"cannot hand the worker's settings to another process ({error}); give them as "
                "MODULE:NAME, or use ReplayGate"
            ) from None
        finally:
            theirs.close()
        self._workers.append(_Worker(process, ours, time.monotonic() + _SECONDS_TO_LOAD))
        return self._workers[-1]

    def _listen(self) -> None:
        busy = [worker for worker in self._workers if worker.shares]
        soonest = min(worker.deadline for worker in busy)
        speaking = wait([worker.pipe for worker in busy], max(soonest - time.monotonic(), 0))
        for worker in busy:
            if worker.pipe in speaking:
                try:
                    message = worker.pipe.recv()
                except (EOFError, OSError):
                    self._lose(worker, timed_out=False)
                else:
                    self._hear(worker, *message)
            elif time.monotonic() >= worker.deadline:
                self._lose(worker, timed_out=True)

    def _hear(self, worker: _Worker, kind: str, *details: Any) -> None:
        file = self._files[worker.shares[0].file]
        worker.deadline = time.monotonic() + _SECONDS_TO_LOAD
        worker.replaying = None
        if kind == "usage":
            raise UsageError(details[0])
        if kind == "ready":
            worker.ready = True
        elif kind == "begin":
            worker.replaying = details[0], details[1]
            # The worker's own limit comes first, unless code has frozen the whole process.
            allowed = 2 * self._rules.timeout + 10 + details[1].events * _SECONDS_PER_EVENT
            worker.deadline = time.monotonic() + allowed
        elif kind == "result":
            file.results.append((details[0], details[1]))
        elif kind == "retiring":
            self._stop(worker, patience=0)
            self._take_back(worker, after=details[0])
        else:
            worker.shares.popleft()
            file.unfinished -= 1

    def _lose(self, worker: _Worker, *, timed_out: bool) -> None:
        self._stop(worker, patience=0 if timed_out else 2)
        fate = "froze" if timed_out else f"ended with status {worker.process.exitcode}"
        if not worker.ready:
            raise UsageError(f"the process that imported the workflows {fate}")
        share = worker.shares[0]
        unread = HistoryResult(source=self._sources[share.file].name, status="inconclusive")
        index, result = worker.replaying or (sys.maxsize, unread)
        finding = Finding(
            "replay/timeout" if timed_out else "replay/process-died",
            f"the process {fate} while it {'replayed' if worker.replaying else 'read'} this "
            "history",
            severity="inconclusive",
            likely="workflow, interceptor or codec code that exits, crashes or never yields, or "
            "too little memory",
        )
        self._files[share.file].results.append((index, replace(result, findings=(finding,))))
        if not worker.replaying:
            worker.shares.popleft()
            self._files[share.file].unfinished -= 1
        self._take_back(worker, after=index if worker.replaying else None)

    def _take_back(self, worker: _Worker, *, after: int | None) -> None:
        if after is not None:
            worker.shares[0] = replace(worker.shares[0], first=after + worker.shares[0].stride)
        self._waiting.extendleft(reversed(worker.shares))

    def _stop(self, worker: _Worker, *, patience: float) -> None:
        self._workers.remove(worker)
        worker.process.join(patience)
        worker.process.kill()
        worker.process.join()
        worker.pipe.close()
