"""Its adapter. A test gives it the clients of its servers."""

import queue
import threading
from contextlib import suppress

import requests
from temporalio.worker import Worker

from activities.local_endpoints import local_endpoint
from tenantkit import Adapter, Destination, Tenant

from .flow import Export, Exporter, Job


def send_traces(spans):
    for region, text in iter(spans.get, None):
        with suppress(requests.RequestException):
            requests.post(local_endpoint(region), json={"text": text})
        spans.task_done()


class Platform(Adapter):
    tenants = [Tenant("north", region="eu"), Tenant("south", region="us")]
    tenant_of = ["input:0.tenant"]
    regions = {"eu": ["eu"], "us": ["us"]}
    cache = objects = None

    def world(self, folder):
        self.cache.flushall()
        self.exporter = Exporter(folder, self.cache, self.objects, queue.Queue())
        self.outside_destinations = [
            *(Destination(local_endpoint(region), region=region) for region in self.regions),
            Destination("redis://127.0.0.1"),
            Destination(self.objects.meta.endpoint_url),
            Destination("file:///*/status", shared=True),
        ]
        threading.Thread(target=send_traces, args=[self.exporter.spans]).start()
        yield
        self.exporter.spans.put(None)

    def workers(self, client):
        options = {"workflows": [Export], "activities": [self.exporter.export]}
        return [Worker(client, task_queue=region, **options) for region in self.regions]

    async def start(self, client, case):
        job = Job(case.tenant.name, case.tenant.region, case.key, case.canary)
        name = f"{job.tenant}/{job.key}"
        return await client.start_workflow(Export.run, job, id=name, task_queue=job.region)
