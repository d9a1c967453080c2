"""The support agent, its sub-agent, and the script that stands in for their model."""

import asyncio
import re
from datetime import timedelta

from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from temporalio import workflow

from . import steps
from .steps import Job

POLL = timedelta(seconds=5)
TIMEOUT = {"start_to_close_timeout": timedelta(minutes=2)}


def step(definition, *args):
    return workflow.execute_activity(definition, args=args, **TIMEOUT)


def respond(messages, *parts):
    usage = RequestUsage(input_tokens=40 + 10 * len(messages), output_tokens=15)
    return ModelResponse(parts=list(parts), usage=usage)


async def support_script(messages, info):
    text = messages[0].parts[-1].content[:200]
    if len(messages) > 1:
        return respond(messages, TextPart(f"done: {text}"))
    if amount := re.match(r"refund (\d+)", text):
        return respond(messages, ToolCallPart("refund", {"amount": int(amount[1])}, "call"))
    return respond(messages, ToolCallPart("research", {"question": text}, "call"))


async def research_script(messages, info):
    return respond(messages, TextPart("see the manual"))


class Metered(AbstractCapability):
    """Reserves the most that a call can cost, and then settles what it did cost."""

    async def wrap_model_request(self, ctx, *, request_context, handler):
        key, tokens = str(workflow.uuid4()), 0
        try:
            await step(steps.reserve_tokens, ctx.deps, key)
            response = await handler(request_context)
            tokens = response.usage.input_tokens + response.usage.output_tokens
            return response
        finally:
            await step(steps.settle_tokens, ctx.deps, key, tokens)


def agent(name, script, **options):
    return Agent(
        FunctionModel(script),
        name=name,
        deps_type=Job,
        capabilities=[Metered(), TemporalDurability(activity_config=TIMEOUT)],
        **options,
    )


researcher = agent("researcher", research_script)
tools = FunctionToolset(id="desk")


@tools.tool(metadata={"temporal": False})
async def research(ctx: RunContext[Job], question: str) -> str:
    try:
        while not await step(steps.take_slot, ctx.deps):  # noqa: ASYNC110
            await asyncio.sleep(POLL.total_seconds())
        return (await researcher.run(question, deps=ctx.deps)).output
    finally:
        await step(steps.free_slot, ctx.deps)


@tools.tool(requires_approval=True)
async def refund(ctx: RunContext[Job], amount: int) -> str:
    steps.refuse_if_suspended(ctx.deps)
    steps.record(ctx.deps, "refund", amount)
    return "refunded"


support = agent(
    "support", support_script, toolsets=[tools], output_type=[str, DeferredToolRequests]
)
