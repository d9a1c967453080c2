"""Giving a new run what a recorded one was given: its start, its steps' endings, its messages."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, WorkflowSerializationContext
from temporalio.exceptions import ApplicationError

from tenantkit.runtime.control.client import given_headers
from tenantkit.runtime.rerun.recording import Recording, Turn, start_of
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.workers.stubs import Answer, StubState
from tenantkit.sdk.compat import activity_context


class Playback:
    """Values go back as the payloads that they were, so no type has to be known."""

    def __init__(self, scenario: Scenario, recording: Recording) -> None:
        self._root = recording.root
        self._converter = scenario.state.converters[scenario.client(None).namespace]

    def converter(self, turn: Turn | None = None) -> DataConverter:
        """As a turn's payloads had it, or the start's, since a codec's keys may depend on that."""
        run = turn.run if turn else self._root
        if turn is None or turn.kind not in ("activity", "local"):
            own = turn.id if turn and turn.kind == "child" else run.workflow_id
            return self._converter.with_context(
                WorkflowSerializationContext(namespace=run.namespace, workflow_id=own)
            )
        context = activity_context(
            run.namespace,
            run.workflow_id,
            run.workflow_type,
            name=turn.name,
            task_queue=turn.queue or start_of(run).task_queue.name,
            step_id=turn.id,
            local=turn.kind == "local",
        )
        return self._converter.with_context(context)

    async def values(self, payloads: Sequence[Payload], turn: Turn | None = None) -> list[RawValue]:
        """Recorded payloads as values that can be sent again."""
        codec = self.converter(turn).payload_codec
        decoded = await codec.decode(list(payloads)) if codec and payloads else payloads
        return [RawValue(payload) for payload in decoded]

    @contextlib.asynccontextmanager
    async def starting(self) -> AsyncIterator[tuple[list[RawValue], dict[str, Any]]]:
        """Gives the start's arguments and memo. A client's calls within have its headers."""
        start = start_of(self._root)
        memo = {key: (await self.values([one]))[0] for key, one in start.memo.fields.items()}
        args = await self.values(start.input.payloads)
        with _with_headers(start.header.fields):
            yield args, memo

    @contextlib.asynccontextmanager
    async def sending(self, message: Turn) -> AsyncIterator[list[RawValue]]:
        """Gives a message's arguments. A client's calls within have its headers."""
        args = await self.values(message.args, message)
        with _with_headers(message.headers):
            yield args

    def stub(
        self, name: str, answer: Callable[..., Awaitable[Any]], when: Callable[..., object] | None
    ) -> StubState:
        """One that answers a step from the recording. A stub of the test's own overrides it."""
        rule = StubState(
            name,
            signature=None,
            tenant=None,
            when=when,
            is_default=True,
            location=self._root.source,
            is_external=True,
        )
        rule.answers.append(Answer("runs", answer))
        return rule

    async def end(self, step: Turn) -> RawValue | None:
        """Give a step's result, or raise what ended it after whatever retries it had."""
        if step.failure is None:
            return next(iter(await self.values(step.result, step)), None)
        error = await self.converter(step).decode_failure(copy.deepcopy(step.failure))
        raise ApplicationError(
            getattr(error, "message", str(error)),
            *getattr(error, "details", ()),
            type=str(getattr(error, "type", None) or type(error).__name__),
            non_retryable=True,
        )


@contextlib.contextmanager
def _with_headers(headers: Mapping[str, Payload]) -> Iterator[None]:
    token = given_headers.set(dict(headers))
    try:
        yield
    finally:
        given_headers.reset(token)
