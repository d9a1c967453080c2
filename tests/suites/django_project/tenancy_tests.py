import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.db.backends.signals import connection_created
from notes import flows
from notes.models import Note, current_org
from temporalio.worker import Worker

import tenantkit

OPENED = []
connection_created.connect(lambda connection, **_: OPENED.append(connection), weak=False)


class Notes(tenantkit.Adapter):
    tenants = [tenantkit.Tenant("acme"), tenantkit.Tenant("globex")]
    tenant_of = ["input:0"]
    hooks_in_thread = True

    def as_tenant(self, tenant):
        token = current_org.set(tenant.name)
        yield
        current_org.reset(token)

    def world(self, folder):
        Note.everyones.all().delete()
        with ThreadPoolExecutor(4) as self.threads:
            yield
        connections.close_all()

    def workers(self, client):
        options = {"activity_executor": self.threads, "max_concurrent_activities": 4}
        steps = {"workflows": [flows.Publish], "activities": [flows.publish]}
        return Worker(client, task_queue="q", **steps, **options)

    def start(self, client, case):
        return flows.submit(client, case.key, case.canary)

    def act_as(self, client, actor, case):
        return {"read": lambda: flows.read(case.key)}

    def effects(self):
        for note in Note.everyones.filter(published=True):
            yield tenantkit.Effect(note.org, note.key, data=note.text)


@pytest.fixture
def adapter(transactional_db):
    yield Notes()
    assert "DJANGO_ALLOW_ASYNC_UNSAFE" not in os.environ
    assert len(OPENED) > 1
    assert {one for one in OPENED if one.connection} <= {connections["default"]}


@pytest.mark.usefixtures("transactional_db")
class TestIsolation(tenantkit.IsolationSuite):
    pass


@pytest.mark.usefixtures("transactional_db")
class TestRecovery(tenantkit.RecoverySuite): ...
