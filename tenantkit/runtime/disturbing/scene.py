"""Giving a new server what the recorded run found on the test's."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.converter import decode_typed_search_attributes
from temporalio.service import RPCError
from temporalio.worker import Worker

from tenantkit.histories.runs import attributes_of
from tenantkit.runtime.rerun.recording import Recording, start_of
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.pending import time_of
from tenantkit.runtime.workers.catch_all import any_activity
from tenantkit.runtime.workers.stubs import StubState

_WORKFLOW_OPTIONS = (
    "workflows",
    "workflow_runner",
    "interceptors",
    "workflow_failure_exception_types",
)


async def set_the_scene(scenario: Scenario, recording: Recording) -> None:
    """The workflows that it addressed, its task queues, its search attributes and its time."""
    client = scenario.client(None)
    namespace = client.namespace
    for workflow_id in recording.outsiders:
        rule = StubState(
            workflow_id, signature=None, tenant=None, when=None, is_default=True, location=""
        )
        rule.is_outside = True
        scenario.context.stubs.rules.append(rule)
    config = next(w.config for w in scenario.pool.workers.values() if w.workflows)
    options = {key: config[key] for key in _WORKFLOW_OPTIONS} | {"activities": [any_activity]}
    queues = {start_of(history).task_queue.name for history in recording.histories}
    for queue in queues - scenario.pool.polled_queues():
        build = functools.partial(_worker, options | {"task_queue": queue})
        await scenario.pool.add_helper(namespace, build)
    if types := dict(_search_attributes(recording)):
        request = AddSearchAttributesRequest(namespace=namespace, search_attributes=types)
        with contextlib.suppress(RPCError):
            await client.operator_service.add_search_attributes(request)
    # The test's clock may have run ahead, and its input may hold times by that clock.
    ahead = time_of(recording.root.events[0]) - scenario.state.clock.now()
    if ahead > timedelta(seconds=1):
        await scenario.driver.advance(ahead)


def _worker(options: dict[str, Any], client: Client) -> Worker:
    return Worker(client, **options)


def _search_attributes(recording: Recording) -> Iterator[tuple[str, Any]]:
    """The new server must know those that the test's did."""
    for event in (event for history in recording.histories for event in history.events):
        body = attributes_of(event)
        if attributes := getattr(body, "search_attributes", None):
            for pair in decode_typed_search_attributes(attributes):
                if not pair.key.name.startswith(("Temporal", "BuildIds")):
                    yield pair.key.name, IndexedValueType.ValueType(pair.key.indexed_value_type)
