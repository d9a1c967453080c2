"""No test imports this."""

from temporalio import activity

APOLOGY = "apologise"


@activity.defn(name=APOLOGY)
async def send_apology(item: str) -> None: ...
