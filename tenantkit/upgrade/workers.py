"""The workers and replayers that a project's tests build, and the moment when a test uses them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from temporalio import activity
from temporalio.client import Client
from temporalio.common import VersioningBehavior
from temporalio.worker import Replayer, Worker

from tenantkit.model.source import is_test_module
from tenantkit.replay.session import Session
from tenantkit.runtime.control.replay_options import replay_options
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.definitions import step_name
from tenantkit.sdk.private import workflow_definition

_STARTS = (
    "start_workflow",
    "start_update_with_start_workflow",
    "execute_update_with_start_workflow",
    "create_schedule",
)


@dataclass(frozen=True)
class Host:
    """A worker or a replayer, as something on which histories can be replayed."""

    options: dict[str, Any]
    """For the replay gate."""
    version: str | None = None
    """`deployment.build`, if it takes only that version's tasks."""
    pins_by_default: bool = False

    @property
    def types(self) -> set[str | None]:
        """Its workflow types. None stands for a dynamic workflow."""
        return set(map(step_name, self.options["workflows"]))

    @property
    def activities(self) -> set[str]:
        """Their names."""
        return set(filter(None, map(step_name, self.options.get("activities", ()))))

    @property
    def pinned(self) -> dict[str, str]:
        """By type, the version to which a run that it begins stays pinned."""
        definitions = map(workflow_definition, self.options["workflows"])
        return {
            flow.name: self.version
            for flow in definitions
            if self.version and flow.name
            if flow.versioning_behavior == VersioningBehavior.PINNED
            or (self.pins_by_default and not flow.versioning_behavior)
        }

    @property
    def parts(self) -> set[str]:
        """The names of the code that decides a replay. A test's own activities are only mocks."""
        options, converter = self.options, self.options["data_converter"]
        kinds = [*options["workflows"], *map(type, options["interceptors"])]
        kinds += [converter.payload_converter_class, type(converter.payload_codec)]
        steps = map(_name_of, options.get("activities", ()))
        return {*map(_name_of, kinds), *(name for name in steps if not _is_in_a_test(name))}

    @property
    def tests_own_types(self) -> set[str]:
        """The workflow types that a test file defines."""
        own = (flow for flow in self.options["workflows"] if _is_in_a_test(_name_of(flow)))
        return set(filter(None, map(step_name, own)))


class Hosts:
    """Those that the running test has built, or that a fixture still runs for it."""

    def __init__(self, before_start: Callable[[], Awaitable[None]]) -> None:
        self._before_start = before_start
        self._built: list[Worker | Replayer] = []

    def now(self) -> list[Host]:
        """Newest first: after a restart, that one has the test's final settings."""
        hosts = (_of_worker(b) if isinstance(b, Worker) else _of_replayer(b) for b in self._built)
        return [host for host in hosts if host][::-1]

    def end_test(self) -> None:
        """Forget those that no fixture keeps running."""
        workers = (one for one in self._built if isinstance(one, Worker))
        self._built = [worker for worker in workers if worker.is_running]

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """Change the SDK's classes for as long as this lasts."""
        with contextlib.ExitStack() as stack:
            for owner in (Worker, Replayer):
                stack.enter_context(mock.patch.object(owner, "__init__", self._noting(owner)))
            for name in _STARTS:
                stack.enter_context(mock.patch.object(Client, name, self._announcing(name)))
            yield

    def _noting(self, owner: type[Any]) -> Callable[..., None]:
        init = owner.__init__

        @functools.wraps(init)
        def init_and_note(built: Any, *args: Any, **options: Any) -> None:
            init(built, *args, **options)
            if not any(isinstance(plugin, Session) for plugin in options.get("plugins", ())):
                self._built.append(built)

        return init_and_note

    def _announcing(self, name: str) -> Callable[..., Any]:
        start = getattr(Client, name)

        @functools.wraps(start)
        async def announce_and_start(*args: Any, **options: Any) -> Any:
            if not activity.in_activity():
                await self._before_start()
            return await start(*args, **options)

        return announce_and_start


def _of_worker(sdk: Worker) -> Host | None:
    config: Any = active_config(sdk)
    worker = WorkerState.of(config, "")
    worker.sdk = sdk
    options = replay_options(worker)
    for kind in ("workflows", "activities"):
        options[kind] = [
            c for c in options[kind] if not _name_of(c).startswith("tenantkit.runtime")
        ]
    version = worker.version.to_canonical_string() if worker.version else None
    default = version and config["deployment_config"].default_versioning_behavior
    host = Host(options, version, default == VersioningBehavior.PINNED)
    return host if options["workflows"] or options["activities"] else None


def _of_replayer(replayer: Replayer) -> Host:
    config = active_config(replayer)
    names = ("workflows", "data_converter", "interceptors", "workflow_runner", "debug_mode")
    more = ("workflow_failure_exception_types", "header_codec_behavior")
    return Host({name: config[name] for name in (*names, *more)})


def _is_in_a_test(name: str) -> bool:
    module, _, qualified = name.partition(":")
    return is_test_module(module) or "<locals>" in qualified


def _name_of(code: Any) -> str:
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"
