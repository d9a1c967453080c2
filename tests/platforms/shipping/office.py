"""The entry points and the workers."""

from concurrent.futures import ThreadPoolExecutor

from temporalio.worker import Worker

from .depot import Depot
from .flow import Shipment

QUEUES = {"eu": "depot-eu", "ap": "depot-ap"}
STEPS = ["take_slot", "free_slot", "charge", "uncharge", "geocode", "ask_customs", "chase_customs"]
STEPS += ["return_to_sender", "print_label", "void_label", "call_courier"]


class Office:
    def __init__(self, workspaces):
        self.depot = Depot(workspaces)
        self.threads = ThreadPoolExecutor(20)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.threads.shutdown()
        self.depot.db.close()

    def workers(self, client):
        steps = [getattr(self.depot, name) for name in STEPS]
        options = {"activity_executor": self.threads, "max_concurrent_activities": 20}
        return [
            Worker(client, task_queue=q, workflows=[Shipment], activities=steps, **options)
            for q in QUEUES.values()
        ]

    async def send(self, client, workspace, parcel, address, abroad):
        queue = QUEUES[self.depot.workspaces[workspace].region]
        args = [parcel, address, 500, abroad, {"auth": {"workspace": workspace}}]
        return await client.start_workflow(Shipment.run, args=args, id=parcel, task_queue=queue)

    async def track(self, client, parcel):
        return await client.get_workflow_handle(parcel).query(Shipment.track)

    async def recall(self, client, parcel):
        await client.get_workflow_handle(parcel).cancel()

    def question(self, workspace, parcel):
        where = "WHERE workspace = ? AND parcel = ?"
        rows = self.depot.sql(f"SELECT desk, token FROM questions {where}", workspace, parcel)
        return rows[0] if rows else (None, None)

    async def answer(self, client, officer, owner, parcel, cleared):
        """`officer` is the workspace and the desk of whoever answers."""
        desk, token = self.question(owner, parcel)
        if officer != (owner, desk):
            raise PermissionError("no such question at your desk")
        await client.get_async_activity_handle(task_token=token).complete(cleared)
