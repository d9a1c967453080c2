"""A small platform that stores each document as a row, a file and an entry of an index."""

import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.service import RPCError
from temporalio.worker import Worker

from tenantkit import Adapter, Entry, Store, Tenant

STEP = {
    "start_to_close_timeout": timedelta(minutes=1),
    "retry_policy": RetryPolicy(maximum_attempts=3),
}


@workflow.defn(sandboxed=False)
class Filing:
    @workflow.run
    async def run(self, document: dict) -> str:
        await workflow.execute_activity("add_row", document, **STEP)
        await workflow.sleep(document["pause"])
        await workflow.execute_activity("add_file", document, **STEP)
        if document["reminds"]:
            await workflow.start_child_workflow(
                Reminder.run,
                id=f"reminder/{workflow.info().workflow_id}",
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )
        await workflow.wait_condition(lambda: not document["stays_open"])
        return "filed"


@workflow.defn(sandboxed=False)
class Reminder:
    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(timedelta(hours=1))
        workflow.continue_as_new()


@workflow.defn(sandboxed=False)
class Erasure:
    @workflow.run
    async def run(self, tenant: str) -> None:
        await workflow.execute_activity("stop_runs", tenant, **STEP)
        await workflow.sleep(timedelta(days=30))
        await workflow.execute_activity("erase", tenant, **STEP)


class Archive(Adapter):
    """Its deletion is complete. Each subclass in the tests changes one part of it."""

    tenants = [Tenant("acme"), Tenant("globex")]
    tenant_of = ["input:0.tenant"]
    reminds = False
    stays_open = False
    pause = 3600
    tables = ("documents", "invoices")

    def world(self, folder):
        self.folder, self.index, self.runs = folder, {}, []
        self.outside_stores = [Store("memory://index", self.entries)]
        for table in ("documents", "invoices"):
            self.sql(f"CREATE TABLE {table} (tenant, key, text, PRIMARY KEY (tenant, key))")
        self.sql("CREATE TABLE deleted (tenant PRIMARY KEY)")

    def entries(self):
        return [Entry("words", key, text) for key, text in self.index.items()]

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "archive.db")) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            return db.execute(statement, values).fetchall()

    def workers(self, client):
        self.client = client
        steps = [self.add_row, self.add_file, self.stop_runs, self.erase]
        flows = [Filing, Reminder, Erasure]
        return Worker(client, task_queue="archive", workflows=flows, activities=steps)

    async def start(self, client, case):
        tenant = case.tenant.name
        document = {"tenant": tenant, "key": case.key, "text": case.canary}
        document |= {"reminds": self.reminds, "pause": self.pause, "stays_open": self.stays_open}
        self.runs.append(name := f"{tenant}/{case.key}")
        return await client.start_workflow(Filing.run, document, id=name, task_queue="archive")

    def is_deleted(self, tenant):
        return self.sql("SELECT 1 FROM deleted WHERE tenant = ?", tenant)

    @activity.defn
    async def add_row(self, document: dict) -> None:
        row = document["tenant"], document["key"], document["text"]
        if not self.is_deleted(document["tenant"]):
            self.sql("INSERT OR IGNORE INTO documents VALUES (?, ?, ?)", *row)
            self.sql("INSERT OR IGNORE INTO invoices VALUES (?, ?, ?)", *row)

    @activity.defn
    async def add_file(self, document: dict) -> None:
        if not self.is_deleted(document["tenant"]):
            folder = self.folder / "files" / document["tenant"]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / document["key"]).write_text(document["text"])
            self.index[f"{document['tenant']}/{document['key']}"] = document["text"]

    def runs_of(self, tenant):
        own = [name for name in self.runs if name.startswith(f"{tenant}/")]
        return own + [f"reminder/{name}" for name in own]

    def keys_of(self, tenant):
        return [key for key in self.index if key.startswith(f"{tenant}/")]

    def erase_files(self, tenant):
        shutil.rmtree(self.folder / "files" / tenant, ignore_errors=True)

    def mark(self, tenant):
        self.sql("INSERT OR IGNORE INTO deleted VALUES (?)", tenant)

    @activity.defn
    async def stop_runs(self, tenant: str) -> None:
        for name in self.runs_of(tenant):
            with suppress(RPCError):
                await self.client.get_workflow_handle(name).terminate()

    @activity.defn
    async def erase(self, tenant: str) -> None:
        self.erase_data(tenant)

    def erase_data(self, tenant):
        self.mark(tenant)
        for table in self.tables:
            self.sql(f"DELETE FROM {table} WHERE tenant = ?", tenant)
        self.erase_files(tenant)
        for key in self.keys_of(tenant):
            del self.index[key]

    async def delete_tenant(self, client, tenant):
        await self.stop_runs(tenant.name)
        self.erase_data(tenant.name)


class ByWorkflow(Archive):
    """Its hook only starts the deletion, which takes thirty days."""

    async def delete_tenant(self, client, tenant):
        name = f"erase/{tenant.name}"
        await client.start_workflow(Erasure.run, tenant.name, id=name, task_queue="archive")
