"""The scenario's workers: starting, stopping and crashing them."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import itertools
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from temporalio.client import Client
from temporalio.worker import Worker

from tenantkit.model.errors import UsageError
from tenantkit.runtime.state.recorder import Journal, log
from tenantkit.runtime.workers.eviction import Cached, evict_all
from tenantkit.runtime.workers.stubs import Stubs
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.definitions import Signature

WorkerFactory = Callable[[Client], Any]
_FINISH_SECONDS = 0.5
_THREAD_FINISH_SECONDS = 10.0
_SHUTDOWN_SECONDS = 5.0


@dataclass(eq=False, kw_only=True)
class WorkerState:
    """One worker, from its making to its end."""

    identity: str
    namespace: str
    queue: str
    config: Mapping[str, Any]
    """Its settings as the user gave them."""
    steps: Mapping[str | None, Signature]
    workflows: Mapping[str | None, Signature]
    takes_activities: bool
    worker: Worker | None = None
    dead: bool = False
    """From the instant of a crash: nothing that it does is reported."""
    frozen: bool = False
    """Its activities' code may not run on, not even to clean up."""
    cut: threading.Event = field(default_factory=threading.Event)
    """Set once its connection to the server is gone."""


current_life: ContextVar[WorkerState] = ContextVar("tenantkit_worker")


class WorkerPool:
    """Knows each worker that was built on one of the scenario's clients."""

    def __init__(
        self,
        journal: Journal,
        stubs: Stubs,
        connect: Callable[[str], Awaitable[Client]],
        external_queues: Sequence[str],
    ) -> None:
        self.clients: dict[str, Client] = {}
        self.lives: dict[str, WorkerState] = {}
        self.factory: WorkerFactory = lambda client: ()
        self.make_stand_in: Callable[[Client, str, bool], Worker] | None = None
        self.void: Client | None = None
        self.disturbed = False
        """Whether any worker has been stopped or crashed."""
        self.changing = 0
        self.frozen_work: list[Coroutine[Any, Any, Any]] = []
        self.cached: set[Cached] = set()
        self._journal = journal
        self._stubs = stubs
        self._connect = connect
        self._external = external_queues
        self._down: set[tuple[str, str]] = set()
        self._standing_in: set[tuple[str, str, bool]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._runs: dict[Worker, asyncio.Task[None]] = {}
        self._numbers = itertools.count(1)
        self._turn = asyncio.Lock()
        self._context = copy_context()

    def new_identity(self) -> str:
        """A name by which the server's records show which worker took a task."""
        return f"tenantkit-worker-{next(self._numbers)}"

    def running(self) -> list[WorkerState]:
        """The workers that poll now."""
        return [life for life in self.lives.values() if life.worker and not life.dead]

    def signature(self, name: str, queue: str = "", *, workflow: bool = False) -> Signature | None:
        """A registered step's types, by preference as its queue's newest worker has them."""
        found = None
        for life in reversed(list(self.lives.values())):
            signature = (life.workflows if workflow else life.steps).get(name)
            if signature and life.queue == queue:
                return signature
            found = found or signature
        return found

    def registered(self, *, workflows: bool) -> set[str]:
        """The names of the workflows, or of the activities, that any worker has."""
        kinds = (life.workflows if workflows else life.steps for life in list(self.lives.values()))
        return {name for names in kinds for name in names if name}

    def polled_queues(self) -> set[str]:
        """The queues of the running workers."""
        return {life.queue for life in self.running()}

    def queue_for(self, workflow_type: str) -> str:
        """The first queue whose worker has this workflow, or else has any."""
        lives = [life for life in self.lives.values() if life.workflows]
        lives.sort(key=lambda life: workflow_type not in life.workflows)
        return lives[0].queue if lives else ""

    def down_queues(self) -> list[str]:
        """The queues whose workers the test has stopped."""
        return sorted(queue for _, queue in self._down)

    def is_external(self, queue: str) -> bool:
        """Whether workers in another process poll it."""
        return any(fnmatchcase(queue, glob) for glob in self._external)

    def is_dead(self, identity: str) -> bool:
        """Whether this worker will never answer."""
        return identity in self.lives and self.lives[identity].dead

    def is_saturated(self, namespace: str, queue: str) -> bool:
        """Whether held activities fill all the slots that the queue's workers have."""
        lives = [w for w in self.running() if (w.namespace, w.queue) == (namespace, queue)]
        slots = sum(life.config.get("max_concurrent_activities") or 100 for life in lives)
        held = [a for a in self._journal.live_attempts if a.wakes and a.call.task_queue == queue]
        return 0 < slots <= len(held)

    def state_of(
        self, namespace: str, queue: str, *, workflows: bool
    ) -> Literal["polled", "down", "unpolled"]:
        """`down` is an outage that the test declared; `unpolled` is a mistake."""
        for life in self.running():
            takes = bool(life.workflows) if workflows else life.takes_activities
            if takes and (life.namespace, life.queue) == (namespace, queue):
                return "polled"
        if self.changing or self.is_external(queue):
            return "polled"
        return "down" if (namespace, queue) in self._down else "unpolled"

    def stand_in(self, namespace: str, queue: str, name: str, workflows: bool) -> bool:
        """Poll a queue for the sake of a stubbed step whose real worker is not here."""
        if not self._stubs.named(name):
            return False
        if (namespace, queue, workflows) not in self._standing_in:
            self._standing_in.add((namespace, queue, workflows))
            self.in_background(self._start_stand_in(namespace, queue, workflows))
        return True

    async def start(self, copies: int = 1) -> None:
        """Build workers for each queue that has none."""
        async with self._turn:
            await self._start(copies)

    async def stop(self, chosen: Callable[[WorkerState], bool]) -> int:
        """Kill the chosen workers and leave their queues down. Gives how many there were."""
        lives = [life for life in self.running() if chosen(life)]
        self._down |= {(life.namespace, life.queue) for life in lives}
        await self.crash(lives, copies=0)
        return len(lives)

    def crash(
        self,
        lives: Iterable[WorkerState] | None = None,
        *,
        copies: int = 1,
        once: Callable[[], Awaitable[None]] | None = None,
    ) -> Coroutine[Any, Any, None]:
        """Mark workers dead this instant, from any thread; awaiting it does the rest."""
        victims = self.running() if lives is None else list(lives)
        self.changing += 1
        self.disturbed = True
        for life in victims:
            life.dead = True
        return self._replace(victims, copies, once)

    async def close(self) -> None:
        """End all workers, without waiting on activities that ignore cancellation."""
        for task in self._tasks - set(self._runs.values()):
            task.cancel()
        lives = [life for life in self.lives.values() if life.worker in self._runs]
        for life in lives:
            life.dead = True
            life.cut.set()
        await self._shut_down(lives)
        await evict_all(self.cached.copy())
        for work in self.frozen_work:
            with contextlib.suppress(BaseException):
                work.close()

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work whose failure ends the scenario."""

        def report(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._journal.fail(error)

        # Workers restarted from within an activity must not inherit that activity's context.
        task = asyncio.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(report)
        return task

    async def _start(self, copies: int) -> None:
        polled = {(life.namespace, life.queue) for life in self.running()}
        for _, namespace in itertools.product(range(copies), self.clients):
            # The SDK allows one worker per queue on a connection.
            client = await self._connect(namespace) if self.lives else self.clients[namespace]
            known = set(self.lives)
            workers = await _built(self.factory(client))
            if workers and known == set(self.lives):
                raise UsageError("workers() must build its workers on the client that it is given")
            for worker in workers:
                if (life := self.life_of(worker)) and (life.namespace, life.queue) not in polled:
                    self._run(life, worker)
        if copies:
            self._down.clear()

    async def _start_stand_in(self, namespace: str, queue: str, workflows: bool) -> None:
        assert self.make_stand_in is not None
        worker = self.make_stand_in(await self._connect(namespace), queue, workflows)
        if life := self.life_of(worker):
            self._run(life, worker)

    def life_of(self, worker: Worker) -> WorkerState | None:
        """The record of a worker that was built on one of the scenario's clients."""
        return self.lives.get(active_config(worker).get("identity") or "")

    def _run(self, life: WorkerState, worker: Worker) -> None:
        life.worker = worker
        self._runs[worker] = self.in_background(worker.run())

    async def _replace(
        self, victims: list[WorkerState], copies: int, once: Callable[[], Awaitable[None]] | None
    ) -> None:
        try:
            async with self._turn:
                log("crash", queues=[life.queue for life in victims])
                if once is not None:
                    await once()
                await self._let_work_finish(victims)
                for life in victims:
                    life.frozen = True
                    if self.void is not None and life.worker is not None:
                        life.worker.client = self.void
                await self._shut_down(victims)
                self._standing_in = {s for s in self._standing_in if s[1] in self.polled_queues()}
                await self._start(copies)
        finally:
            self.changing -= 1
            self._journal.tick()

    async def _let_work_finish(self, victims: list[WorkerState]) -> None:
        """A thread cannot be frozen, so for it the crash comes just after its work."""
        began = time.monotonic()
        identities = {life.identity for life in victims}
        while any(  # noqa: ASYNC110
            time.monotonic() - began < (_THREAD_FINISH_SECONDS if a.threaded else _FINISH_SECONDS)
            for a in self._journal.live_attempts
            if a.working and a.worker in identities
        ):
            await asyncio.sleep(0.002)

    async def _shut_down(self, lives: list[WorkerState]) -> None:
        workers = [life.worker for life in lives if life.worker is not None]
        identities = {life.identity for life in lives}
        stopping = [asyncio.create_task(worker.shutdown()) for worker in workers]
        await asyncio.sleep(0)
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for life in lives:
            life.cut.set()
        while not all(task.done() for task in stopping) and time.monotonic() < deadline:
            for attempt in self._journal.attempts:
                if attempt.task is not None and attempt.worker in identities:
                    attempt.task.cancel()
            await asyncio.wait(stopping, timeout=0.05)
        for task in stopping:
            task.cancel()
        runs = [self._runs.pop(worker) for worker in workers if worker in self._runs]
        if runs:
            await asyncio.wait(runs, timeout=0.5)


async def _built(made: Any) -> list[Worker]:
    made = await made if inspect.isawaitable(made) else made
    workers = list(made) if isinstance(made, Iterable) else [made]
    if not all(isinstance(worker, Worker) for worker in workers):
        raise UsageError(f"workers() must return a Worker or a list of them, not {made!r}")
    return workers
