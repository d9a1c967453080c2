"""Edits that make the shipping platform unusual and leave it correct."""

NO_DEADLINE = {
    "timeout=DEADLINE)": "timeout=None)",
    "timedelta(days=365)": "timedelta(days=3000)",
    "deadline=flow.DEADLINE,": "",
    'escalation="chase_customs",': "",
}

NEEDS_A_CONFIRMATION = {
    'return {"state": await self.dispatch(located)': (
        'await workflow.wait_condition(lambda: hasattr(self, "confirmed"))\n'
        'return {"state": await self.dispatch(located)'
    ),
    "@workflow.query": (
        "@workflow.signal\ndef confirm(self):\n    self.confirmed = True\n\n@workflow.query"
    ),
    "def outcome(self, result):": (
        'async def finish(self, run):\n    await run.signal("confirm")\n\n'
        "def outcome(self, result):"
    ),
}

POLLS_FOR_A_SLOT = {
    "if not await start(Depot.take_slot,": "while not await start(Depot.take_slot,",
    'return {"state": "busy"}': "await asyncio.sleep(2)",
    'rejected=state("busy")': "admit_within=timedelta(seconds=2)",
}

RELEASES_LATER = {
    "located = await self.locate()": "located = await self.locate()\nawait asyncio.sleep(3)"
}

OVERSHOOTS = {
    "MOST_TOKENS = 200": "MOST_TOKENS = 1",
    "period=books.PERIOD,": "period=books.PERIOD, overshoot=200,",
}

ONE_CONVERSATION_A_TENANT = {'f"{self.org}/{chat}"': 'f"{self.org}/desk"'}
