"""What runs in the place of a step that is stubbed, or that no worker has."""

from __future__ import annotations

from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RawValue, RetryPolicy, VersioningBehavior
from temporalio.exceptions import ActivityError
from temporalio.worker import Worker

from tenantkit.sdk.compat import RawArguments

CHILD_QUEUE = "tenantkit-stubbed-children"


@activity.defn(dynamic=True)
async def any_activity(args: RawArguments) -> None:
    """Brings an unregistered activity as far as the interceptor, which answers or reports it."""
    raise NotImplementedError(f"{activity.info().activity_type} has no real code here to run")


@workflow.defn(dynamic=True, sandboxed=False)
class AnyWorkflow:
    """A stubbed child. It hands its call to an activity, so that stubs work one way for both."""

    @workflow.run
    async def run(self, args: RawArguments) -> RawValue:
        try:
            result: RawValue = await workflow.execute_activity(
                workflow.info().workflow_type,
                args=args,
                result_type=RawValue,
                task_queue=CHILD_QUEUE,
                start_to_close_timeout=timedelta(days=3650),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        except ActivityError as error:
            raise (error.cause or error) from None
        return result

    @workflow.signal(dynamic=True)
    def ignore(self, name: str, args: RawArguments) -> None:
        """A stub takes any signal; the trace still shows it."""


@workflow.defn(dynamic=True, sandboxed=False, versioning_behavior=VersioningBehavior.PINNED)
class AnyPinnedWorkflow(AnyWorkflow):
    """A workflow must name a behaviour on a versioned worker, and must not on any other."""

    @workflow.run
    async def run(self, args: RawArguments) -> RawValue:
        return await super().run(args)


def any_workflow(*, versioned: bool) -> type:
    """The catch-all workflow for a worker."""
    return AnyPinnedWorkflow if versioned else AnyWorkflow


def is_catch_all(workflow_class: type) -> bool:
    """Whether a workflow class is the harness's own."""
    return issubclass(workflow_class, AnyWorkflow)


def stand_in_worker(client: Client, queue: str, workflows: bool) -> Worker:
    """A worker that has nothing of its own, and answers from stubs."""
    if workflows:
        return Worker(client, task_queue=queue, workflows=[AnyWorkflow])
    return Worker(client, task_queue=queue, activities=[any_activity])
