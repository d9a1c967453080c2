"""The assistant's own activities, and the gateway that every activity passes."""

from contextvars import ContextVar
from dataclasses import dataclass

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError

books = ContextVar("books")


@dataclass
class Job:
    org: str
    chat: str
    message: str

    @property
    def key(self):
        return f"{self.chat}/{self.message}"


def now():
    return activity.info().started_time


def record(job, what, detail):
    """Once for each use of an activity, however often that is retried."""
    info = activity.info()
    key = f"{info.workflow_run_id}/{info.activity_id}"
    books.get().record(job.org, key, job.chat, f"{job.message}/{what}", str(detail))


def refuse_if_suspended(job):
    if books.get().is_suspended(job.org):
        raise ApplicationError("suspended", type="suspended", non_retryable=True)


@activity.defn
async def reserve_tokens(job: Job, key: str) -> None:
    refuse_if_suspended(job)
    if not books.get().reserve(job.org, key, now()):
        raise ApplicationError("no tokens left", type="no tokens", non_retryable=True)


@activity.defn
async def settle_tokens(job: Job, key: str, tokens: int) -> None:
    books.get().settle(job.org, key, tokens)


@activity.defn
async def take_slot(job: Job) -> bool:
    return books.get().take_slot(job.org, job.key, now())


@activity.defn
async def free_slot(job: Job) -> None:
    books.get().free_slot(job.org, job.key)


@activity.defn
async def ask_reviewer(job: Job, amount: int, version: int) -> None:
    record(job, f"request-{version}", amount)


@activity.defn
async def page_manager(job: Job) -> None:
    record(job, "page", "")


@activity.defn
async def tell_refused(job: Job) -> None:
    record(job, "refusal", "")


@activity.defn
async def post_reply(job: Job, text: str) -> None:
    record(job, "reply", text)


ALL = [reserve_tokens, settle_tokens, take_slot, free_slot]
ALL += [ask_reviewer, page_manager, tell_refused, post_reply]


class Gateway(worker.Interceptor):
    """Gives activities the database, and holds each attempt at a model call to the rate limit."""

    def __init__(self, database):
        self.database = database

    def intercept_activity(self, next):
        database = self.database

        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                books.set(database)
                if activity.info().activity_type.endswith("model_request"):
                    wait = database.wait_for_call(input.args[1].org, now())
                    if wait:
                        raise ApplicationError("too many calls", next_retry_delay=wait)
                return await super().execute_activity(input)

        return Inbound(next)
