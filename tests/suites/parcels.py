"""A small platform whose workflow can be given one flaw, each on a branch of its own."""

import asyncio
import contextlib
import enum
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tenantkit import Adapter, Reviews, Tenant

DEADLINE = timedelta(days=2)


class Size(enum.IntEnum):
    SMALL = 1
    BULKY = 2


@dataclass
class Parcel:
    tenant: str
    contents: str
    flaw: str
    needs_signature: bool = False


@dataclass
class Weighing:
    size: Size = Size.SMALL
    depot: str | None = "north"


@dataclass
class Scan:
    suspicious: bool = False


@dataclass
class Shipment:
    tenant: str
    carrier: str
    notes: dict[str, str] = field(default_factory=dict)


class Depot:
    def __init__(self):
        self.weighed = set()
        self.opened = {}

    @activity.defn
    async def weigh(self, parcel: Parcel) -> Weighing:
        self.weighed.add(parcel.tenant)
        return Weighing()

    @activity.defn
    async def scan(self, parcel: Parcel) -> Scan:
        return Scan()

    @activity.defn
    async def inspect(self, parcel: Parcel) -> str:
        key = "last" if parcel.flaw == "leak" else parcel.tenant
        return self.opened.setdefault(key, parcel.contents)

    @activity.defn
    async def ship(self, shipment: Shipment) -> str:
        return shipment.notes["label"] if shipment.tenant in self.weighed else {}["weight"]

    @activity.defn
    async def send_back(self, shipment: Shipment) -> None:
        pass

    @activity.defn
    async def remind(self, parcel: Parcel) -> None:
        pass

    @activity.defn
    async def recycle(self, parcel: Parcel) -> None:
        pass


def step(name, argument, returns=None, queue=None):
    return workflow.execute_activity(
        name,
        argument,
        result_type=returns,
        task_queue=queue,
        start_to_close_timeout=timedelta(seconds=30),
        retry_policy=RetryPolicy(maximum_attempts=2),
    )


@workflow.defn
class Delivery:
    def __init__(self):
        self.cleared = None
        self.signed = False

    @workflow.signal
    def clear(self, cleared: bool):
        self.cleared = cleared

    @workflow.signal
    def sign(self):
        self.signed = True

    @workflow.run
    async def run(self, parcel: Parcel) -> str:
        flaw, shipment = parcel.flaw, Shipment(parcel.tenant, "post", {"label": "ok"})
        weighing = await step("weigh", parcel, Weighing)
        scan = await step("scan", parcel, Scan)
        is_bulky = weighing.size is Size.BULKY
        if flaw == "optional":
            shipment.notes["depot"] = weighing.depot.upper()
        if is_bulky and flaw == "enum":
            shipment.carrier = None
        if is_bulky and flaw == "crash":
            shipment.notes = {}
        if is_bulky and flaw == "stall":
            await workflow.wait_condition(lambda: False)
        if is_bulky and weighing.depot is None and flaw == "combination":
            shipment.carrier = None
        if scan.suspicious and not await self._is_cleared(parcel, shipment):
            await step("send_back", shipment)
            return "refused"
        if parcel.needs_signature:
            await workflow.wait_condition(lambda: self.signed)
        try:
            return await step("ship", shipment)
        except ActivityError:
            await step("send_back", Shipment(parcel.tenant, None if flaw == "undo" else "post"))
            return "returned"

    async def _is_cleared(self, parcel, shipment):
        await step("inspect", parcel, queue="eu" if parcel.flaw == "region" else None)
        if await self._is_decided_in_time():
            ending = "approval" if self.cleared else "denial"
        else:
            await step("remind", parcel)
            ending = "late" if await self._is_decided_in_time() else "silence"
        if parcel.flaw == ending:
            shipment.carrier = None
        return self.cleared

    async def _is_decided_in_time(self):
        with contextlib.suppress(asyncio.TimeoutError):
            await workflow.wait_condition(lambda: self.cleared is not None, timeout=DEADLINE)
        return self.cleared is not None


class Parcels(Adapter):
    tenants = [Tenant("ant", region="eu"), Tenant("bee", region="us")]
    tenant_of = ["input:0.tenant"]
    regions = {"eu": ["eu"], "us": ["us"]}
    reviews = Reviews(
        opened="inspect", gated=["ship"], deadline=DEADLINE, escalation="remind", options={}
    )

    def __init__(self, flaw=""):
        self.flaw = flaw

    def world(self, folder):
        self.depot = Depot()

    def workers(self, client):
        names = ("weigh", "scan", "inspect", "ship", "send_back", "remind", "recycle")
        return [
            Worker(
                client,
                task_queue=queue,
                workflows=[Delivery],
                activities=[getattr(self.depot, name) for name in names],
                workflow_runner=UnsandboxedWorkflowRunner(),
            )
            for queue in self.regions
        ]

    async def start(self, client, case):
        return await client.start_workflow(
            Delivery.run,
            Parcel(case.tenant.name, case.canary, self.flaw, **case.options),
            id=f"{case.tenant.name}/{case.key}",
            task_queue=case.tenant.region,
        )

    async def decide(self, client, case, decision):
        await client.get_workflow_handle(case.workflow_id).signal("clear", decision.approve)
