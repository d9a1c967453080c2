"""One SDK replayer, fed a history at a time, that cannot hang."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.plugin import SimplePlugin
from temporalio.worker import Replayer, ReplayerConfig

from tenantkit.model.errors import UsageError
from tenantkit.replay.observe import Observation, ObservingRunner, failed_completion
from tenantkit.sdk.private import WORKER_LOGGERS
from tenantkit.sdk.runtime import quiet_runtime
from tenantkit.unpatched import asyncio, time

_GRACE_SECONDS = 3
_LOOK_SECONDS = 0.2
_NOT_FOR_THE_REPLAYER = ("activities", "task_queue")
_REPLAYING = ContextVar("tenantkit_replaying", default=False)


def _outside_replay(record: logging.LogRecord) -> bool:
    """The SDK logs each failure with a traceback that may quote payloads. Findings replace it."""
    return not _REPLAYING.get()


class WorkflowThread(ThreadPoolExecutor):
    """Runs workflow code on a thread that can be abandoned, and that never delays exit."""

    def __init__(self) -> None:
        super().__init__(max_workers=1)
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] | None = None
        self._latest: Future[Any] | None = None

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Queue one activation."""
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=self._work, args=[self._jobs], daemon=True).start()
        future = self._latest = Future()
        self._jobs.put((future, lambda: fn(*args, **kwargs)))
        return future

    def abandon(self) -> None:
        """Stop waiting for the running activation. Later ones get a new thread."""
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None
        if self._latest is not None:
            with contextlib.suppress(InvalidStateError):
                self._latest.set_result(failed_completion())

    @staticmethod
    def _work(jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]) -> None:
        _REPLAYING.set(True)
        while job := jobs.get():
            future, activate = job
            with contextlib.suppress(InvalidStateError, RuntimeError):
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(activate())
                    except BaseException:
                        future.set_result(failed_completion())


class Session(SimplePlugin):
    """Replays histories in turn. As the last plugin, it sees what the user's plugins set up."""

    def __init__(self, worker: Mapping[str, Any], namespace: str) -> None:
        super().__init__("tenantkit.replay")
        self.namespace = namespace
        self.types: set[str | None] = set()
        """The registered workflow types. None stands for a dynamic workflow."""
        self.converter = DataConverter.default
        self.has_interceptors = False
        self.broken = False
        self._thread = WorkflowThread()
        self._waiting: asyncio.Queue[Observation | None] = asyncio.Queue()
        self._done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._seen: Observation
        options: dict[str, Any] = {
            key: value
            for key, value in worker.items()
            if value is not None and key not in _NOT_FOR_THE_REPLAYER
        } | {
            "namespace": namespace,
            "plugins": [*(worker.get("plugins") or ()), self],
            "runtime": worker.get("runtime") or quiet_runtime(),
            "workflow_task_executor": self._thread,
            # By default the SDK hashes every loaded module for this.
            "build_id": worker.get("build_id") or "tenantkit-replay",
        }
        try:
            replayer = Replayer(**options)
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot set up replay: {error}") from error
        for name in WORKER_LOGGERS:
            logging.getLogger(name).addFilter(_outside_replay)
        self._driver = asyncio.create_task(self._drive(replayer))

    async def start(self, timeout: float) -> None:
        """Wait until the workflows are registered."""
        await self._wait(timeout)
        if not self._done.done():
            cause = self._driver.exception() if self._driver.done() else "it did not start in time"
            await self.close()
            raise UsageError(f"cannot set up replay: {cause}")

    async def replay(self, seen: Observation, timeout: float) -> None:
        """Fill in the observation, or mark it as stalled."""
        self._seen = seen
        self._done = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait(seen)
        pause = min(timeout, _LOOK_SECONDS)
        progress, idle = 0, 0.0
        while not await self._wait(pause):
            idle = idle + pause if progress == seen.activations else 0
            progress = seen.activations
            if seen.latest:
                seen.latest.look(time.monotonic())
                seen.busy_at = seen.latest.line() or seen.busy_at
            if idle >= timeout:
                seen.stalled = True
                self._thread.abandon()
                await self._wait(_GRACE_SECONDS)
                break
        if not self._done.done():
            self.broken = True
            if self._driver.done():
                seen.refusal = RuntimeError(str(self._driver.exception()))

    async def close(self) -> None:
        """Shut the replayer down, or leave it behind if it will not stop."""
        self._waiting.put_nowait(None)
        if self.broken:
            self._driver.cancel()
        await asyncio.wait([self._driver], timeout=_GRACE_SECONDS)
        if not self._driver.cancel() and not self._driver.cancelled():
            self._driver.exception()  # Already reported; this keeps asyncio from logging it.
        self._thread.abandon()

    async def _wait(self, timeout: float) -> bool:
        either: list[asyncio.Future[None]] = [self._done, self._driver]
        done, _ = await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return bool(done)

    async def _drive(self, replayer: Replayer) -> None:
        _REPLAYING.set(True)
        async with replayer.workflow_replay_iterator(self._histories()) as results:
            self._done.set_result(None)
            async for result in results:
                self._seen.refusal = result.replay_failure
                self._done.set_result(None)

    async def _histories(self) -> AsyncIterator[WorkflowHistory]:
        while seen := await self._waiting.get():
            yield WorkflowHistory(seen.history.workflow_id, seen.history.events)

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        """Put an observer around the runners."""
        self.converter = config.get("data_converter") or self.converter
        self.has_interceptors = bool(config.get("interceptors"))
        for key in ("workflow_runner", "unsandboxed_workflow_runner"):
            config[key] = ObservingRunner(config[key], lambda: self._seen, self.types)
        return config
