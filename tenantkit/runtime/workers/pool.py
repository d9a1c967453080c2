"""The scenario's workers: starting, stopping and crashing them."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from fnmatch import fnmatchcase
from typing import Any

from temporalio.client import Client
from temporalio.common import WorkerDeploymentVersion
from temporalio.worker import Worker

from tenantkit.model.errors import UsageError
from tenantkit.runtime.servers.base import Server
from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.progress import log
from tenantkit.runtime.state.queues import Queues
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.catch_all import stand_in_worker
from tenantkit.runtime.workers.eviction import Cached, evict_all
from tenantkit.runtime.workers.hosting import host, parts_of
from tenantkit.runtime.workers.stubs import Stubs
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.definitions import Signature
from tenantkit.unpatched import asyncio

WorkerFactory = Callable[[Client], Any]

_OTHER_CLIENT = (
    "workers() must build its workers on the client that it is given. "
    "If the platform connects by itself, set redirect_clients = True."
)
_host: ContextVar[asyncio.Task[Any] | None] = ContextVar("tenantkit_host", default=None)


class WorkerPool:
    """Knows each worker that was built on one of the scenario's clients."""

    def __init__(
        self,
        state: ScenarioState,
        server: Server,
        stubs: Stubs,
        connect: Callable[[str], Awaitable[Client]],
        external_queues: Sequence[str],
    ) -> None:
        self.workers: dict[str, WorkerState] = {}
        """By identity."""
        self.factory: WorkerFactory = lambda client: ()
        self.blackhole: Client | None = None
        self.changing = 0
        self.frozen_work: list[Coroutine[Any, Any, Any]] = []
        self.cached: set[Cached] = set()
        self._state = state
        self._server = server
        self._promoted: set[tuple[str, WorkerDeploymentVersion]] = set()
        self._stubs = stubs
        self._connect = connect
        self._external = external_queues
        self._down: set[tuple[str, str]] = set()
        self._standing_in: set[tuple[str, str, bool]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._runs: dict[Worker, asyncio.Task[None]] = {}
        self._hosts: set[asyncio.Task[Any]] = set()
        self._connecting = 0
        self._numbers = itertools.count(1)
        self._turn = asyncio.Lock()
        self._context = copy_context()

    def new_identity(self) -> str:
        """A name by which the server's records show which worker took a task."""
        return f"tenantkit-worker-{next(self._numbers)}"

    def running(self) -> list[WorkerState]:
        """The workers that poll now."""
        return [worker for worker in self.workers.values() if worker.sdk and not worker.dead]

    def signature(self, name: str, queue: str = "", *, workflow: bool = False) -> Signature | None:
        """A registered step's types, by preference as its queue's newest worker has them."""
        found = None
        for worker in reversed(list(self.workers.values())):
            signature = (worker.workflows if workflow else worker.steps).get(name)
            if signature and worker.queue == queue:
                return signature
            found = found or signature
        return found

    def registered(self, *, workflows: bool) -> set[str]:
        """The names of the workflows, or of the activities, that any worker has."""
        kinds = (
            worker.workflows if workflows else worker.steps
            for worker in list(self.workers.values())
        )
        return {name for names in kinds for name in names if name}

    def polled_queues(self) -> set[str]:
        """The queues of the running workers."""
        return {worker.queue for worker in self.running() if not worker.is_helper}

    def queue_for(self, workflow_type: str) -> str:
        """The first queue whose worker has this workflow, or else has any."""
        workers = [worker for worker in self.workers.values() if worker.workflows]
        workers.sort(key=lambda worker: workflow_type not in worker.workflows)
        return workers[0].queue if workers else ""

    def down_queues(self) -> list[str]:
        """The queues whose workers the test has stopped."""
        return sorted(queue for _, queue in self._down)

    def is_external(self, queue: str) -> bool:
        """Whether workers in another process poll it."""
        return any(fnmatchcase(queue, glob) for glob in self._external)

    def actual_queue(self, queue: str) -> str:
        """The name that a queue has on the server, which on a shared cluster is this run's own."""
        return queue + self._server.suffix if queue and not self.is_external(queue) else queue

    def plain_queue(self, queue: str) -> str:
        """The name by which the platform knows a queue."""
        return queue.removesuffix(self._server.suffix)

    def queues(self) -> Queues:
        """Which queues are served now."""
        running, slots = self.running(), Counter[tuple[str, str]]()
        for worker in running:
            slots[worker.place] += worker.config.get("max_concurrent_activities") or 100
        waiting = (AttemptState.HELD, AttemptState.AWAITING_WORKFLOW)
        calls = (
            attempt.call for attempt in self._state.attempts.live() if attempt.state in waiting
        )
        held = Counter((call.namespace, call.task_queue) for call in calls)
        return Queues(
            polled=frozenset((*w.place, kind) for w in running for kind in w.takes),
            down=frozenset(self._down),
            saturated=frozenset(queue for queue, count in slots.items() if count <= held[queue]),
            external=tuple(self._external),
            changing=self.changing > 0,
        )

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
        workers = [worker for worker in self.running() if chosen(worker) and not worker.is_helper]
        self._down |= {worker.place for worker in workers}
        await self.crash(workers, copies=0)
        return len(workers)

    def crash(
        self,
        workers: Iterable[WorkerState] | None = None,
        *,
        copies: int = 1,
        once: Callable[[], Awaitable[None]] | None = None,
    ) -> Coroutine[Any, Any, None]:
        """Mark workers dead this instant, from any thread; awaiting it does the rest."""
        victims = (
            [w for w in self.running() if not w.is_helper] if workers is None else list(workers)
        )
        self.changing += 1
        for worker in victims:
            self._mark_dead(worker)
        return self._replace(victims, copies, once)

    async def close(self) -> None:
        """End all workers, without waiting on activities that ignore cancellation."""
        for task in self._tasks - set(self._runs.values()):
            task.cancel()
        workers = [worker for worker in self.workers.values() if worker.sdk in self._runs]
        for worker in workers:
            self._mark_dead(worker)
            worker.cut.set()
        await self._shut_down(workers)
        await evict_all(self.cached.copy(), self._state.limits.grace)
        for work in self.frozen_work:
            with contextlib.suppress(BaseException):
                work.close()

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work whose failure ends the scenario."""
        # Workers restarted from within an activity must not inherit that activity's context.
        task = asyncio.create_task(work, context=self._context.copy())
        self._report_failure_of(task)
        return task

    def _report_failure_of(self, task: asyncio.Task[Any]) -> None:
        def report(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._state.alarm.fail(error)

        self._tasks.add(task)
        task.add_done_callback(report)

    async def _start(self, copies: int) -> None:
        polled = {worker.place for worker in self.running()}
        started: list[WorkerState] = []
        for _, namespace in itertools.product(range(copies), self._server.clients):
            # The SDK allows one worker per queue on a connection.
            client = (
                await self._connect(namespace) if self.workers else self._server.clients[namespace]
            )
            known = set(self.workers)
            making = self._host(self._parts_of, self.factory(client))
            try:
                await self._until_started([making], known)
            except BaseException:
                making.cancel()
                raise
            parts = making.result() if making.done() else []
            hosts = [making] if not making.done() else []
            hosts += [self._host(host, part) for part in parts if not isinstance(part, Worker)]
            for sdk in (part for part in parts if isinstance(part, Worker)):
                if (worker := self.state_of(sdk)) is None:
                    raise UsageError(_OTHER_CLIENT)
                if worker.place not in polled:
                    self._run(worker, sdk)
                else:
                    known.add(worker.identity)
            await self._keep(hosts, known)
            started += (w for name, w in self.workers.items() if name not in known and w.sdk)
        # Each version once, so that a restart does not undo the test's own choice.
        for worker in started:
            if (
                worker.version is not None
                and (worker.namespace, worker.version) not in self._promoted
            ):
                self._promoted.add((worker.namespace, worker.version))
                await self._server.make_current(worker.namespace, worker.version)
        if copies:
            self._down.clear()

    async def _parts_of(self, made: Any) -> list[Any]:
        return await parts_of(made, has_run_workers=lambda: asyncio.current_task() in self._hosts)

    def _host(self, run: Callable[[Any], Awaitable[Any]], part: Any) -> asyncio.Task[Any]:
        async def hosting() -> Any:
            _host.set(asyncio.current_task())
            return await run(part)

        return asyncio.create_task(hosting())

    async def _keep(self, hosts: list[asyncio.Task[Any]], known: set[str]) -> None:
        """Wait until these tasks' workers run. From then on, an error in one ends the scenario."""
        for task in hosts:
            self._report_failure_of(task)
        if hosts:
            await self._until_started(hosts, known)
            if not any(name not in known and w.sdk for name, w in self.workers.items()):
                raise UsageError(_OTHER_CLIENT)

    async def _until_started(self, tasks: list[asyncio.Task[Any]], known: set[str]) -> None:
        """Until each task has ended, or all the workers that have been built are running."""
        stopwatch, began, polls = self._state.stopwatch, self._state.stopwatch.read(), 0
        while polls < 2 and (await asyncio.wait(tasks, timeout=0.005))[1]:
            new = [worker for name, worker in self.workers.items() if name not in known]
            is_late = stopwatch.since(began) > self._state.limits.patience
            is_up = any(w.sdk for w in new) and (is_late or all(w.sdk for w in new))
            polls = polls + 1 if is_up and not self._connecting else 0
            if is_late and tasks[0] in self._tasks and not new:
                return

    @contextlib.contextmanager
    def connecting(self) -> Iterator[None]:
        """Lasts while the platform connects a client, on which it may build another worker."""
        self._connecting += 1
        try:
            yield
        finally:
            self._connecting -= 1

    def note_started(self, sdk: Worker) -> None:
        """A worker that the adapter's own code runs is stopped like any other."""
        if task := _host.get():
            self._runs[sdk] = task
            self._hosts.add(task)

    async def _start_stand_in(self, namespace: str, queue: str, workflows: bool) -> None:
        sdk = stand_in_worker(await self._connect(namespace), queue, workflows)
        if worker := self.state_of(sdk):
            worker.is_stand_in = True
            self._run(worker, sdk)

    async def add_helper(self, namespace: str, build: Callable[[Client], Worker]) -> None:
        """Run a worker of the harness's own."""
        sdk = build(await self._connect(namespace))
        if worker := self.state_of(sdk):
            worker.is_helper = True
            self._run(worker, sdk)

    def state_of(self, sdk: Worker) -> WorkerState | None:
        """The record of a worker that was built on one of the scenario's clients."""
        return self.workers.get(active_config(sdk).get("identity") or "")

    def note_stopped(self, worker: WorkerState) -> None:
        """A worker that the test shuts down by itself leaves an outage, which is no mistake."""
        if not worker.dead:
            self._down.add(worker.place)
        self._mark_dead(worker)

    def _mark_dead(self, worker: WorkerState) -> None:
        """From now on nothing that it does is reported. Any thread may call this."""
        worker.dead = True
        self._state.dead_workers.add(worker.identity)

    def _run(self, worker: WorkerState, sdk: Worker) -> None:
        worker.sdk = sdk
        self._runs[sdk] = self.in_background(sdk.run())

    async def _replace(
        self, victims: list[WorkerState], copies: int, once: Callable[[], Awaitable[None]] | None
    ) -> None:
        try:
            async with self._turn:
                log("crash", queues=[worker.queue for worker in victims])
                if once is not None:
                    await once()
                await self._let_work_finish(victims)
                for worker in victims:
                    worker.frozen = True
                    if self.blackhole is not None and worker.sdk is not None:
                        worker.sdk.client = self.blackhole
                await self._shut_down(victims)
                self._standing_in = {s for s in self._standing_in if s[1] in self.polled_queues()}
                await self._start(copies)
        finally:
            self.changing -= 1
            self._state.progress.tick()

    async def _let_work_finish(self, victims: list[WorkerState]) -> None:
        """A thread cannot be frozen, so for it the crash comes just after its work."""
        limits, stopwatch = self._state.limits, self._state.stopwatch
        began, identities = stopwatch.read(), {worker.identity for worker in victims}
        while any(
            stopwatch.since(began) < (limits.patience if a.threaded else limits.last_work)
            for a in self._state.attempts.live()
            if a.state in (AttemptState.WORKING, AttemptState.GIVEN_UP) and a.worker in identities
        ):
            await asyncio.sleep(0.002)

    async def _shut_down(self, workers: list[WorkerState]) -> None:
        limits, stopwatch = self._state.limits, self._state.stopwatch
        sdks = [worker.sdk for worker in workers if worker.sdk is not None]
        identities = {worker.identity for worker in workers}
        stopping = [asyncio.create_task(sdk.shutdown()) for sdk in sdks]
        await asyncio.sleep(0)
        began = stopwatch.read()
        for worker in workers:
            worker.cut.set()
        while (
            not all(task.done() for task in stopping) and stopwatch.since(began) < limits.clean_up
        ):
            for attempt in self._state.attempts.all:
                if attempt.task is not None and attempt.worker in identities:
                    attempt.task.cancel()
            await asyncio.wait(stopping, timeout=0.05)
        for task in stopping:
            task.cancel()
        runs = [self._runs.pop(sdk) for sdk in sdks if sdk in self._runs]
        for task in self._hosts & {*runs} - {*self._runs.values()}:
            task.cancel()
        if runs:
            await asyncio.wait(runs, timeout=limits.last_work)
