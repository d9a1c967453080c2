from datetime import timedelta

from django.db import connection
from temporalio import activity, workflow

from notes.models import Note, current_org


@activity.defn
def publish(org: str, key: str) -> str:
    current_org.set(org)
    try:
        Note.objects.filter(key=key).update(published=True)
        return Note.objects.get(key=key).text
    finally:
        connection.close()


@workflow.defn(sandboxed=False)
class Publish:
    @workflow.run
    async def run(self, org: str, key: str) -> None:
        minute = timedelta(minutes=1)
        await workflow.execute_activity(publish, args=[org, key], start_to_close_timeout=minute)


def submit(client, key, text):
    org = current_org.get()
    Note.objects.get_or_create(org=org, key=key, text=text)
    return client.start_workflow(Publish.run, args=[org, key], id=f"{org}/{key}", task_queue="q")


def read(key):
    return Note.objects.get(key=key).text
