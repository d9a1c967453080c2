"""Exporting histories from a cluster by visibility query."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Literal

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import attributes_of, reset_in, status_of
from tenantkit.histories.store import safe_name, write_history
from tenantkit.model.errors import ServerError, UsageError

_AT_ONCE = 8
_CALL_TIMEOUT = timedelta(seconds=60)


@dataclass(frozen=True, kw_only=True)
class Fetched:
    """The result of fetching one run."""

    workflow_id: str
    run_id: str
    outcome: Literal["saved", "kept", "gone"]
    """`kept`: the folder already had the closed run. `gone`: it is past retention."""
    file: Path | None
    is_leftover: bool = False
    """Whether it was fetched only because the folder had it as an open run."""


async def fetch_histories(
    client: Client,
    query: str,
    folder: Path,
    *,
    limit: int | None = None,
    follow: bool = True,
    page_size: int = 500,
) -> AsyncIterator[Fetched]:
    """Save the history of each run that a visibility query matches, one file per run.

    Calling it again resumes, and refreshes runs that were saved while open, even if they no longer
    match.

    `limit` caps the matches. `follow` adds their earlier and later runs and their children.
    Payloads are saved as the server holds them, so encrypted ones stay encrypted.
    """
    waiting: deque[tuple[str, str]] = deque()
    known: set[tuple[str, str]] = set()

    def want(run: tuple[str, str]) -> None:
        if run not in known:
            known.add(run)
            waiting.append(run)

    async def fetch(workflow_id: str, run_id: str) -> tuple[Fetched, list[tuple[str, str]]]:
        fetched, history = await _fetch(client, workflow_id, run_id, folder, page_size)
        if history is None or not follow:
            return fetched, []
        return fetched, [*_related_runs(history), *await _reset_of(client, history)]

    leftovers: set[tuple[str, str]] | None = None
    matches = client.list_workflows(
        query, limit=limit, page_size=page_size, rpc_timeout=_CALL_TIMEOUT
    )
    try:
        while True:
            while len(waiting) < _AT_ONCE and (match := await anext(matches, None)):
                want((match.id, match.run_id))
            if not waiting and leftovers is None:
                leftovers = {*_saved_while_open(folder, client.namespace)} - known
                for run in sorted(leftovers):
                    want(run)
            if not waiting:
                return
            batch = [waiting.popleft() for _ in range(min(_AT_ONCE, len(waiting)))]
            # Every download ends before an error is raised, so none is left running.
            for outcome in await asyncio.gather(
                *(fetch(*run) for run in batch), return_exceptions=True
            ):
                if isinstance(outcome, BaseException):
                    raise outcome
                fetched, related = outcome
                for run in related if leftovers is None else ():
                    want(run)
                yield replace(fetched, is_leftover=leftovers is not None)
    except RPCError as error:
        if error.status == RPCStatusCode.INVALID_ARGUMENT:
            raise UsageError(f"the server rejected the query: {error.message}") from None
        raise ServerError(
            f"the server answered {error.status.name} for namespace {client.namespace}: "
            f"{error.message}\nThe files saved so far are complete; run the same command again to "
            "resume."
        ) from None


async def _fetch(
    client: Client, workflow_id: str, run_id: str, folder: Path, page_size: int
) -> tuple[Fetched, History | None]:
    digest = hashlib.sha256(json.dumps([client.namespace, workflow_id, run_id]).encode())
    file = folder / f"{safe_name(workflow_id)}-{digest.hexdigest()[:16]}.json"
    saved = next(read_histories(file)) if file.is_file() else None
    if isinstance(saved, History) and status_of(saved) != "running":
        return Fetched(workflow_id=workflow_id, run_id=run_id, outcome="kept", file=file), saved
    handle = client.get_workflow_handle(workflow_id, run_id=run_id)
    try:
        pages = handle.fetch_history_events(page_size=page_size, rpc_timeout=_CALL_TIMEOUT)
        events = [event async for event in pages]
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        events = []
    if not events:
        return Fetched(workflow_id=workflow_id, run_id=run_id, outcome="gone", file=None), None
    history = History(
        events=events, workflow_id=workflow_id, run_id=run_id, namespace=client.namespace
    )
    write_history(history, file, overwrite=True)
    return Fetched(workflow_id=workflow_id, run_id=run_id, outcome="saved", file=file), history


def _saved_while_open(folder: Path, namespace: str) -> Iterator[tuple[str, str]]:
    for saved in read_histories(folder.glob(f"*-{'[0-9a-f]' * 16}.json")):
        if isinstance(saved, History) and (saved.namespace, status_of(saved)) == (
            namespace,
            "running",
        ):
            yield saved.workflow_id, saved.run_id


async def _reset_of(client: Client, history: History) -> list[tuple[str, str]]:
    """The run created by resetting this one, which its own history does not name."""
    if status_of(history) == "running":
        return []
    handle = client.get_workflow_handle(history.workflow_id, run_id=history.run_id)
    try:
        described = (await handle.describe(rpc_timeout=_CALL_TIMEOUT)).raw_description
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return []
    run_id = described.workflow_extended_info.reset_run_id
    return [(history.workflow_id, run_id)] if run_id else []


def _related_runs(history: History) -> Iterator[tuple[str, str]]:
    first, last = history.events[0], history.events[-1]
    ending = attributes_of(last)
    for run_id in (
        first.workflow_execution_started_event_attributes.continued_execution_run_id,
        getattr(ending, "new_execution_run_id", ""),
        reset_in(history.events)[0],
    ):
        if run_id:
            yield history.workflow_id, run_id
    for event in history.events:
        child = event.child_workflow_execution_started_event_attributes
        if child.workflow_execution.run_id and child.namespace in ("", history.namespace):
            yield child.workflow_execution.workflow_id, child.workflow_execution.run_id
