"""A conversation, which never ends."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

with workflow.unsafe.imports_passed_through():
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, ToolApproved

    from . import steps
    from .agents import researcher, step, support

NEEDS_REVIEW = 500
DEADLINE = timedelta(hours=4)
EXPIRY = timedelta(hours=12)
TURNS_PER_RUN = 4


@dataclass
class Note:
    id: str
    author: str
    text: str


@dataclass
class Ruling:
    org: str
    reviewer: str
    version: int
    approve: bool


@dataclass
class Request:
    author: str
    amount: int
    version: int = 1
    approved: bool | None = None


@dataclass
class State:
    org: str
    chat: str
    inbox: list[Note] = field(default_factory=list)
    seen: list[str] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)


@workflow.defn
class Conversation:
    __pydantic_ai_agents__ = [support, researcher]

    @workflow.init
    def __init__(self, state: State):
        self.state, self.request = state, None

    @workflow.run
    async def run(self, state: State) -> None:
        for _ in range(TURNS_PER_RUN):
            await workflow.wait_condition(lambda: bool(state.inbox))
            await self.to_its_end(self.handle(state.inbox.pop(0)))
            if workflow.info().is_continue_as_new_suggested():
                break
        await workflow.wait_condition(workflow.all_handlers_finished)
        workflow.continue_as_new(state)

    @workflow.signal
    def say(self, note: Note) -> None:
        if note.id not in self.state.seen:
            self.state.seen.append(note.id)
            self.state.inbox.append(note)

    @workflow.query
    def answer(self, note_id: str) -> str | None:
        return self.state.answers.get(note_id)

    @workflow.update
    def rule(self, ruling: Ruling) -> None:
        request = self.open_request()
        if ruling.org != self.state.org or ruling.reviewer == request.author:
            raise ApplicationError("not your decision")
        if ruling.version != request.version:
            raise ApplicationError("the request has changed")
        request.approved = ruling.approve

    @workflow.update
    def amend(self, amount: int) -> None:
        amended = self.open_request()
        amended.amount, amended.version = amount, amended.version + 1

    def open_request(self):
        if self.request is None or self.request.approved is not None:
            raise ApplicationError("nothing awaits a decision")
        return self.request

    async def to_its_end(self, turn):
        """A cancelled agent cannot settle its tokens: its cancel scope cancels every await."""
        task = asyncio.create_task(turn)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if self.request and self.request.approved is None:
                self.request.approved = False
            await task
            raise

    async def handle(self, note):
        job = steps.Job(self.state.org, self.state.chat, note.id)
        try:
            answer = await self.think(job, note)
            await step(steps.post_reply, job, answer)
        except ActivityError as error:
            kind = getattr(error.cause, "type", None)
            answer = kind if kind in ("no tokens", "suspended") else "failed"
        self.state.answers[note.id] = answer

    async def think(self, job, note):
        result = await support.run(note.text, deps=job)
        if not isinstance(result.output, DeferredToolRequests):
            return result.output
        [call] = result.output.approvals
        request = Request(note.author, call.args["amount"])
        if request.amount > NEEDS_REVIEW and not await self.review(job, request):
            await step(steps.tell_refused, job)
            return "refused"
        approvals = {call.tool_call_id: ToolApproved(override_args={"amount": request.amount})}
        result = await support.run(
            message_history=result.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals=approvals),
            deps=job,
        )
        return result.output

    async def review(self, job, request):
        self.request, shown, opened = request, 0, workflow.now()

        async def wait(until):
            nonlocal shown
            while request.approved is None and workflow.now() < until:
                if shown != request.version:
                    shown = request.version
                    await step(steps.ask_reviewer, job, request.amount, shown)
                    continue
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(
                        lambda: request.approved is not None or shown != request.version,  # noqa: B023
                        timeout=until - workflow.now(),
                    )

        try:
            await wait(opened + DEADLINE)
            if request.approved is None:
                await step(steps.page_manager, job)
                await wait(opened + EXPIRY)
        finally:
            self.request = None
        return request.approved
