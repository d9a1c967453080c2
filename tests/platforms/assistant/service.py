"""The assistant's workers, and its API."""

from temporalio.common import Priority
from temporalio.worker import Worker

from . import steps
from .flow import Conversation, Note, Ruling, State

REGIONS = ("eu", "us")


def workers(client, books):
    return [
        Worker(
            client,
            task_queue=f"chat-{region}",
            workflows=[Conversation],
            activities=steps.ALL,
            interceptors=[steps.Gateway(books)],
        )
        for region in REGIONS
    ]


class Api:
    """What one organisation may do."""

    def __init__(self, client, books, org):
        self.client, self.books, self.org = client, books, org

    def chat(self, chat):
        return self.client.get_workflow_handle(f"{self.org}/{chat}")

    async def say(self, chat, note_id, text):
        region = self.books.accounts[self.org]["region"]
        if region not in REGIONS or self.books.is_suspended(self.org):
            raise PermissionError(f"{self.org} is not served")
        return await self.client.start_workflow(
            Conversation.run,
            State(self.org, chat),
            id=self.chat(chat).id,
            task_queue=f"chat-{region}",
            priority=Priority(fairness_key=self.org),
            start_signal="say",
            start_signal_args=[Note(note_id, "sam", text)],
        )

    async def answer(self, chat, note_id):
        return await self.chat(chat).query(Conversation.answer, note_id)

    async def rule(self, chat, org, reviewer, version, approve):
        ruling = Ruling(org, reviewer, version, approve)
        await self.chat(chat).execute_update(Conversation.rule, ruling)

    async def amend(self, chat, amount):
        await self.chat(chat).execute_update(Conversation.amend, amount)

    def suspend(self):
        self.books.db.execute("insert into suspended values (?)", (self.org,))
