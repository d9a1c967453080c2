"""Taking what a replay needs from the workers that an adapter or a factory builds."""

from __future__ import annotations

import inspect
from typing import Any

from temporalio.client import Client

from tenantkit.adapter import Adapter
from tenantkit.config.imports import import_named, load_converter
from tenantkit.config.settings import Settings
from tenantkit.model.errors import UsageError
from tenantkit.runtime.control.replay_options import replay_options
from tenantkit.runtime.harness import Harness


async def workers_of(
    source: object, converter: object = None, settings: Settings | None = None
) -> list[dict[str, Any]]:
    """The SDK builds no worker without a server, so they run on the test server for a moment."""
    found = import_named(source) if isinstance(source, str) else source
    if isinstance(found, type) and issubclass(found, Adapter):
        found = found()
    if not isinstance(found, Adapter) and not callable(found):
        raise UsageError(f"{source} is neither an adapter nor a function that builds workers")
    adapter = found if isinstance(found, Adapter) else _Factory(found, converter)
    try:
        async with Harness(adapter, checks=[], settings=settings) as kit:
            own = kit._scenario.own_workers()
            workers = [replay_options(one) for one in own if one.sdk and not one.is_stand_in]
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot build the workers: {type(error).__name__}: {error}") from error
    if not any(worker["workflows"] for worker in workers):
        raise UsageError(f"{source} builds no worker that has a workflow")
    return workers


class _Factory(Adapter):
    """It may take a client, or connect by itself."""

    redirect_clients = True

    def __init__(self, build: Any, converter: object) -> None:
        self._build = build
        self.client_options = {"data_converter": load_converter(converter)} if converter else {}

    def workers(self, client: Client) -> Any:
        parameters = inspect.signature(self._build).parameters.values()
        takes_client = any(parameter.default is parameter.empty for parameter in parameters)
        return self._build(client) if takes_client else self._build()
